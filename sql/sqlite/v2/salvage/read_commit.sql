-- What does one commit's row hold, whatever has become of the other rows?
-- Returns at most one row. Proves nothing. Blobs, because damage need not be valid UTF-8.
--   :cursor  the commit
SELECT CAST(operation_id AS BLOB) AS operation_id,
       CAST(commit_digest AS BLOB) AS commit_digest,
       CAST(state_digest AS BLOB) AS state_digest,
       CAST(delta AS BLOB) AS delta,
       CAST(events AS BLOB) AS events,
       CAST(receipts AS BLOB) AS receipts
FROM commits
WHERE cursor = :cursor;
