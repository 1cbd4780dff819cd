-- What does the head row hold, whatever has become of the other tables?
-- Returns at most one row. Proves nothing: the caller hashes the projection.
SELECT coalesce(CAST(cursor AS INTEGER), 0) AS cursor,
       CAST(projection AS BLOB) AS projection,
       CAST(state_digest AS BLOB) AS state_digest
FROM head
WHERE singleton = 1;
