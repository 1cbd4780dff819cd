-- What is `object` after a splice, which puts the items of `value` in place of the `removed` items
-- from index `at` of the array at `path`?
-- Returns the new object as JSONB, or NULL if there is no such array or the range passes its end.
-- Needs SQLite 3.53, which added json_array_insert and jsonb_array_insert.
--
-- Example:
--   object          | path  | at | removed | value   | result
--   '{"a":[1,2,3]}' | '$.a' | 1  | 1       | '[8]'   | {"a":[1,8,3]}
--   '{"a":[1,2,3]}' | '$.a' | 1  | 2       | '[8,9]' | {"a":[1,8,9]}
--   '{"a":[1,2,3]}' | '$.a' | 0  | 2       | '[]'    | {"a":[3]}
--   '{"a":[1,2,3]}' | '$.a' | 2  | 2       | '[8]'   | NULL
SELECT CASE
    WHEN json_type(object, path) IS NOT 'array' THEN NULL
    WHEN at + removed > json_array_length(object, path) THEN NULL

    -- SQLite can replace, insert or remove one item.
    WHEN removed = 1 AND json_array_length(value) = 1
        THEN jsonb_replace(object, format('%s[%d]', path, at), value -> 0)
    WHEN removed = 0 AND json_array_length(value) = 1
        THEN jsonb_array_insert(object, format('%s[%d]', path, at), value -> 0)
    WHEN removed = 1 AND json_array_length(value) = 0
        THEN jsonb_remove(object, format('%s[%d]', path, at))

    -- It cannot do a range, and item by item takes quadratic time. So mark both ends of the range,
    -- and cut the text there. Canonical JSON never escapes a slash, so no value looks like a mark.
    --     {"a":[1,"\/from",2,3,"\/to"]}   becomes   {"a":[1,   8,9,   ]}
    ELSE (
        SELECT jsonb(concat(  -- jsonb() drops the comma that this may leave before a ].
            substr(marked, 1, instr(marked, from_mark) - 1),
            nullif(substr(value, 2, length(value) - 2), '') || ',',  -- Without its [ and ].
            ltrim(substr(marked, instr(marked, to_mark) + length(to_mark)), ',')
        ))
        FROM (
            SELECT  -- As blobs, which are cut without decoding their characters.
                CAST('"\/from"' AS BLOB) AS from_mark,
                CAST('"\/to"' AS BLOB) AS to_mark,
                CAST(json_array_insert(
                    object,
                    format('%s[%d]', path, at + removed), json('"\/to"'),
                    format('%s[%d]', path, at), json('"\/from"')
                ) AS BLOB) AS marked
        )
    )
END
