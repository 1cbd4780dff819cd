-- Put a row of salvage/read_commit.sql into the tables of salvage/create_scratch.sql.
-- Returns nothing.
--   :cursor         the commit
--   :operation_id   this and the rest: its cells, as blobs
--   :commit_digest
--   :state_digest
--   :delta
--   :events
--   :receipts
INSERT INTO commits VALUES (
    :cursor, CAST(:operation_id AS TEXT), CAST(:commit_digest AS TEXT), CAST(:state_digest AS TEXT),
    CAST(:delta AS TEXT), CAST(:events AS TEXT), CAST(:receipts AS TEXT)
);
