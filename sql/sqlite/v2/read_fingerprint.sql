-- The stored digest of one commit, which tells it from any other commit at the same cursor.
-- Returns one row, or none if there is no such commit. Proves nothing.
--   :cursor  the commit
SELECT CAST(commit_digest AS BLOB) AS commit_digest FROM commits WHERE cursor = :cursor;
