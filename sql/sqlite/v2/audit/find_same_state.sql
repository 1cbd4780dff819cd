-- Did the history ever have the state that this checkpoint claims?
-- Returns the cursor of a commit that did, or no row. May read every commit.
--   :cursor  the checkpoint
SELECT cursor
FROM commits
WHERE state_digest = (SELECT projection_digest FROM checkpoints WHERE cursor = :cursor)
LIMIT 1;
