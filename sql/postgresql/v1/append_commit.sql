-- The compare-and-swap: moves the head and appends the commit, or does neither.
-- Returns the cursor, or no row if the head has moved or the store is retired.
-- It is a whole transaction, so no lock is ever held while the server waits for a client.
--   :store_id         the store
--   :cursor           the new commit's, one past the head that was read
--   :previous_digest  that head's digest; NULL for the first commit
--   :commit_digest, :operation_id, :state, :events, :receipts  the new commit
WITH advanced AS (
    UPDATE loopx_sqlite.stores
    SET head_cursor = :cursor, head_digest = :commit_digest
    WHERE store_id = :store_id
      AND head_cursor + 1 = :cursor
      AND head_digest IS NOT DISTINCT FROM :previous_digest
      AND retired_to IS NULL
    RETURNING store_id
)
INSERT INTO loopx_sqlite.commits
    (store_id, cursor, operation_id, previous_digest, commit_digest, state, events, receipts)
SELECT store_id, :cursor, :operation_id, :previous_digest, :commit_digest, :state, :events, :receipts
FROM advanced
RETURNING cursor;
