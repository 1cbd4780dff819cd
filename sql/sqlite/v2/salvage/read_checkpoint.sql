-- What does one checkpoint's row hold, whatever has become of the other rows?
-- Returns at most one row. Proves nothing: the caller hashes the projection.
--   :start  the checkpoint's cursor: 1, 65, 129, ...
SELECT CAST(projection AS BLOB) AS projection,
       CAST(projection_digest AS BLOB) AS projection_digest
FROM checkpoints
WHERE cursor = :start;
