-- The metadata exactly as stored, in the manner of read_commit.sql.
-- Returns the row that belongs there, and then one that does not, if any. Proves nothing.
SELECT
    CAST(schema_version AS BLOB) AS schema_version,
    CAST(goal_id AS BLOB) AS goal_id,
    CAST(store_identity AS BLOB) AS store_identity,
    concat_ws(' ',
        iif(singleton IS NOT 1, 'singleton', NULL),
        iif(typeof(schema_version) <> 'text', 'schema_version', NULL),
        iif(typeof(goal_id) <> 'text', 'goal_id', NULL),
        iif(typeof(store_identity) <> 'text', 'store_identity', NULL)
    ) AS mistyped
FROM metadata
ORDER BY singleton IS NOT 1
LIMIT 2;
