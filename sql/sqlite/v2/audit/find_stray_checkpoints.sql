-- Which checkpoints are not at 1, 65, 129, ... up to the newest commit?
-- Returns their cursors. `is_evidence` is true of one that may be all that is left of lost commits:
-- it is where a later checkpoint would be, with a state that the history never had.
--   :newest  the cursor at which the history ends
SELECT
    cursor,
    iif(cursor % 64 = 1, NOT EXISTS (SELECT 1 FROM commits WHERE state_digest = projection_digest), 0)
        AS is_evidence
FROM checkpoints
WHERE cursor % 64 <> 1 OR cursor > :newest;
