-- The compare-and-swap: moves the head and appends the commit, or does neither.
-- Returns the cursor; no row if the head has moved, the store is retired or it has the operation.
-- It is a whole transaction, so no lock is ever held while the server waits for a client.
--   :store_id         the store
--   :cursor           the new commit's, one past the head that was read
--   :previous_digest  that head's digest; NULL for the first commit
--   :commit_digest, :operation_id, :state, :events, :receipts  the new commit
--   :turn_key         from take_turn.sql, to end that turn with this commit; or NULL
WITH advanced AS (
    UPDATE loopx_sqlite.stores
    SET head_cursor = :cursor, head_digest = :commit_digest
    WHERE store_id = :store_id
      AND head_cursor + 1 = :cursor
      AND head_digest IS NOT DISTINCT FROM :previous_digest
      AND retired_to IS NULL
      AND NOT EXISTS (SELECT
                      FROM loopx_sqlite.commits
                      WHERE store_id = :store_id
                        AND loopx_sqlite.operation_key(operation_id)
                            = loopx_sqlite.operation_key(:operation_id))
    RETURNING store_id
)
INSERT INTO loopx_sqlite.commits
    (store_id, cursor, operation_id, previous_digest, commit_digest, state, events, receipts)
SELECT store_id, :cursor, :operation_id, :previous_digest, :commit_digest, :state, :events, :receipts
FROM advanced
RETURNING cursor,
    -- The session's lock is traded for one that ends with this transaction, so the next writer
    -- starts as soon as it can see this commit, and no sooner.
    CASE WHEN pg_try_advisory_xact_lock(:turn_key)
         THEN concat(pg_advisory_unlock(:turn_key),
                     set_config('idle_session_timeout', NULL, false),
                     set_config('tcp_user_timeout', NULL, false))
    END;
