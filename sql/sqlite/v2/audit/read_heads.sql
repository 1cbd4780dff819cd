-- The head exactly as stored, in the manner of read_commit.sql.
-- Returns the row that belongs there, and then one that does not, if any. Proves nothing.
SELECT
    iif(typeof(cursor) = 'integer', cursor, NULL) AS cursor,
    CAST(projection AS BLOB) AS projection,
    CAST(state_digest AS BLOB) AS digest,
    concat_ws(' ',
        iif(singleton IS NOT 1, 'singleton', NULL),
        iif(typeof(cursor) <> 'integer', 'cursor', NULL),
        iif(typeof(projection) <> 'text', 'projection', NULL),
        iif(typeof(state_digest) <> 'text', 'state_digest', NULL)
    ) AS mistyped
FROM head
ORDER BY singleton IS NOT 1
LIMIT 2;
