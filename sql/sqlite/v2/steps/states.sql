-- What is the whole state at each commit?
-- Returns a row per commit to prove: the versions that hold at it, joined. The state is NULL if an
-- edit did not apply. It is a blob of JSON text, so that it is hashed byte for byte.
--
-- group_concat takes `versions` in the order in which they were kept. SQL does not promise that,
-- but sorting every state again is slow, and another order could only fail a digest.
--
-- Example: SELECT cursor, CAST(state AS TEXT) AS state FROM states
--   cursor | state
--   1      | {"goal":"g","leases":["a"]}
--   2      | {"goal":"g","leases":["b"]}
--   3      | {"goal":"g","leases":["b","c"],"note":"hi"}
SELECT
    cursor,
    CASE WHEN total(has_failed) = 0
        THEN CAST(concat('{', group_concat(text, ','), '}') AS BLOB)
    END AS state
FROM commits
LEFT JOIN versions ON since <= cursor AND (cursor < until OR until IS NULL)
WHERE cursor BETWEEN (SELECT first FROM bounds) AND (SELECT last FROM bounds)
GROUP BY cursor
