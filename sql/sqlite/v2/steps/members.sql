-- What is each top-level member before its first edit?
-- Returns a row per member that the state has at `start`, or that an edit names. `object` is the
-- state cut down to that one member, so that an operation's path works on it unchanged. It is {}
-- for a member that is yet to be added. `until` is the cursor of the first edit, if there is one.
--
-- A commit changes a small part of a large state. Taking the state apart lets a renewal rewrite
-- the leases without touching the Todos. Objects are JSONB, which SQLite edits without parsing.
-- `key`, `value`, `type`, `fullkey` (the member's path) and `json` are columns of jsonb_each.
--
-- Example: SELECT member, json(object) AS object, until FROM members
--   member | object           | until
--   goal   | {"goal":"g"}     | NULL
--   leases | {"leases":["a"]} | 2
--   note   | {}               | 3
WITH
origin AS (
    SELECT coalesce(
        nullif(CAST(:known AS TEXT), ''),
        (SELECT CAST(projection AS TEXT) FROM checkpoints WHERE cursor = (SELECT start FROM bounds))
    ) AS state
),
present AS (
    SELECT key AS member, jsonb_set('{}', '$.' || json_quote(key), CASE
        -- jsonb_each gives a scalar as an SQL value, which changes the spelling of three kinds:
        -- booleans, fractions, and text with a lone surrogate (whose first byte is ED).
        WHEN type IN ('true', 'false') THEN jsonb(type)
        WHEN typeof(value) = 'real' OR type = 'text' AND instr(CAST(value AS BLOB), x'ED')
            THEN jsonb(json -> fullkey)  -- Read it again: `json` is the whole state.
        ELSE value
    END) AS object
    FROM origin, jsonb_each(origin.state)
)
-- A member has at most one row from each side, so max and min only pick out that value.
SELECT member, coalesce(max(object), jsonb('{}')) AS object, min(until) AS until
FROM (
    SELECT member, object, NULL AS until FROM present
    UNION ALL
    SELECT member, NULL, cursor FROM edits WHERE step = 1
)
GROUP BY member
