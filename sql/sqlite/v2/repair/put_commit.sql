-- Put a whole commit in its place, over whatever is there.
-- Returns nothing. Runs in memory, or on a copy that is audited before it replaces the store.
--   :cursor               the commit
--   :operation_id         its operation
--   :commit_digest        as stored, as a backup or the witness has it, or a placeholder's
--   :state_digest         of the state that the commit digest proves
--   :parent_state_digest  likewise of the commit before, or NULL at cursor 1
--   :delta                from that state to this one
--   :events               as the commit digest proves them
--   :receipts             likewise
REPLACE INTO commits (
    cursor, operation_id, commit_digest, state_digest, parent_state_digest, delta, events, receipts
)
VALUES (
    :cursor, CAST(:operation_id AS TEXT), CAST(:commit_digest AS TEXT), CAST(:state_digest AS TEXT),
    CAST(:parent_state_digest AS TEXT), CAST(:delta AS TEXT), CAST(:events AS TEXT),
    CAST(:receipts AS TEXT)
);
