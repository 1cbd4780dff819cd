-- Add a commit, linked to its parent, and its checkpoint if one falls here.
-- Returns nothing. Before the transaction ends, verify_window.sql must prove the new row and
-- advance_head.sql must move the head.
--   :cursor         the head's cursor plus one
--   :operation_id   the operation
--   :commit_digest  from digest_request.sql
--   :state_digest   of the next projection
--   :projection     the next projection, as canonical JSON
--   :delta          from the parent's projection to that one
--   :events         as canonical JSON
--   :receipts       as canonical JSON
INSERT INTO commits (
    cursor, operation_id, commit_digest, state_digest, parent_state_digest, delta, events, receipts
)
VALUES (
    :cursor, :operation_id, :commit_digest, :state_digest,
    (SELECT state_digest FROM commits WHERE cursor = :cursor - 1),
    CAST(:delta AS TEXT), CAST(:events AS TEXT), CAST(:receipts AS TEXT)
);

INSERT INTO checkpoints (cursor, projection, projection_digest)
SELECT :cursor, CAST(:projection AS TEXT), :state_digest
WHERE :cursor % 64 = 1;
