-- What is each member after each of its edits?
-- Returns a row per member at step 0, and one per edit. A row holds from the commit `since` up to,
-- but not including, the commit `until`. `object` is NULL from the first edit that does not apply:
-- left to itself, SQLite would create a missing parent, or ignore an index past the end.
--
-- Example: SELECT member, step, since, until, json(object) AS object FROM walk
--   member | step | since | until | object
--   goal   | 0    | 1     | NULL  | {"goal":"g"}
--   leases | 0    | 1     | 2     | {"leases":["a"]}
--   note   | 0    | 1     | 3     | {}
--   leases | 1    | 2     | 3     | {"leases":["b"]}
--   note   | 1    | 3     | NULL  | {"note":"hi"}
--   leases | 2    | 3     | NULL  | {"leases":["b","c"]}
SELECT member, 0 AS step, (SELECT first FROM bounds) AS since, until, object
FROM members

UNION ALL

SELECT edit.member, edit.step, edit.cursor, edit.until,
    CASE
        WHEN kind = 'splice' THEN (#include formulas/splice.sql)
        WHEN kind = 'remove' AND json_type(object, path) IS NOT NULL THEN jsonb_remove(object, path)
        WHEN kind = 'set' AND json_type(object, path) IS NOT NULL
            THEN jsonb_replace(object, path, jsonb(value))
        WHEN kind = 'set' THEN (#include formulas/add_key.sql)
    END
FROM walk
JOIN edits AS edit ON edit.member = walk.member AND edit.step = walk.step + 1
