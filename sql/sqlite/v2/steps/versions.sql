-- What text does each member contribute to the state, and for which commits?
-- Returns the rows of `walk` that some commit ends on, in the order of a state's keys. `text` is
-- NULL while the state has no such member, and after an edit that did not apply.
-- A version that is replaced within one commit (since = until) is in no state, and is dropped.
--
-- Example: SELECT * FROM versions
--   since | until | has_failed | text
--   1     | NULL  | 0          | "goal":"g"
--   1     | 2     | 0          | "leases":["a"]
--   2     | 3     | 0          | "leases":["b"]
--   3     | NULL  | 0          | "leases":["b","c"]
--   1     | 3     | 0          | NULL
--   3     | NULL  | 0          | "note":"hi"
SELECT
    since,
    until,
    object IS NULL AS has_failed,
    json_quote(key) || ':' || (object -> ('$.' || json_quote(key))) AS text
FROM (SELECT member AS key, since, until, object FROM walk)
WHERE since IS NOT until
ORDER BY (#include formulas/key_order.sql), since
