-- Adds one commit of a whole history. The same transaction ends with fill_head.sql.
--   :store_id  the store
--   :cursor, :operation_id, :previous_digest, :commit_digest, :state, :events, :receipts  the commit
INSERT INTO loopx_sqlite.commits
    (store_id, cursor, operation_id, previous_digest, commit_digest, state, events, receipts)
VALUES
    (:store_id, :cursor, :operation_id, :previous_digest, :commit_digest, :state, :events, :receipts);
