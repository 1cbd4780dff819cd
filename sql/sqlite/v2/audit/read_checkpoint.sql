-- One checkpoint exactly as stored, in the manner of read_commit.sql.
-- Returns one row or none. Proves nothing.
--   :cursor  the checkpoint
SELECT
    cursor,
    CAST(projection AS BLOB) AS projection,
    CAST(projection_digest AS BLOB) AS digest,
    concat_ws(' ',
        iif(typeof(projection) <> 'text', 'projection', NULL),
        iif(typeof(projection_digest) <> 'text', 'projection_digest', NULL)
    ) AS mistyped
FROM checkpoints
WHERE cursor = :cursor;
