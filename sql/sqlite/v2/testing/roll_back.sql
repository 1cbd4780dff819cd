-- Leave the store exactly as it was at an earlier commit, as an old copy or a lost WAL would.
-- Returns the head's cursor, or nothing at 0.
--   :cursor      that commit, or 0 for an empty store
--   :projection  the state there
DELETE FROM commits WHERE cursor > :cursor;
DELETE FROM checkpoints WHERE cursor > :cursor;
DELETE FROM head WHERE :cursor = 0;

UPDATE head
SET cursor = :cursor, projection = CAST(:projection AS TEXT),
    state_digest = (SELECT state_digest FROM commits WHERE cursor = :cursor)
RETURNING cursor;
