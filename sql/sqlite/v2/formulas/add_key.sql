-- What is `object` once it has `value` at `path`, whose last `key` is new?
-- Returns the new object as JSONB, or NULL if the key's parent is missing or is not an object.
--
-- Example:
--   object          | path      | key | value | result
--   '{"a":1}'       | '$."b"'   | 'b' | '2'   | {"a":1,"b":2}
--   '{"a":1,"c":3}' | '$."b"'   | 'b' | '2'   | {"a":1,"b":2,"c":3}
--   '{"a":1}'       | '$.x."b"' | 'b' | '2'   | NULL
SELECT CASE
    WHEN json_type(object, parent_path) IS NOT 'object' THEN NULL
    WHEN next_key IS NULL THEN jsonb_insert(object, path, jsonb(value))

    -- SQLite can add a key only at the end. So mark the member that must follow it, and write both
    -- members there. Canonical JSON never escapes a slash, so no value looks like the mark.
    --     {"a":1,"c":"\/"}   becomes   {"a":1,"b":2,"c":3}
    ELSE jsonb(replace(
        json_replace(object, parent_path || '.' || next_key, json('"\/"')),
        next_key || ':"\/"',
        concat(json_quote(key), ':', value, ',',
               next_key, ':', object -> (parent_path || '.' || next_key))
    ))
END
FROM (
    -- The first key of the parent that sorts after the new one, in quotes; NULL if none does.
    SELECT parent_path, iif(sibling.key IS NOT NULL, json_quote(sibling.key)) AS next_key
    FROM (
        SELECT substr(path, 1, length(path) - length('.' || json_quote(key))) AS parent_path,
               (#include formulas/key_order.sql) AS new_key_order
    )
    LEFT JOIN json_each(object, parent_path) AS sibling
        ON (#include formulas/key_order.sql) > new_key_order  -- Here `key` is the sibling's.
    LIMIT 1  -- json_each keeps the stored order, and a canonical object's keys are sorted.
)
