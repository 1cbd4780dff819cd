-- A range of commits, oldest first. Proves nothing.
--   :store_id      the store
--   :first, :last  the range of cursors, both included
SELECT cursor, operation_id, previous_digest, commit_digest, state, events, receipts
FROM loopx_sqlite.commits
WHERE store_id = :store_id AND cursor BETWEEN :first AND :last
ORDER BY cursor;
