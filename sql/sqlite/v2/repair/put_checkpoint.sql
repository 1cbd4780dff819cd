-- Put a checkpoint in its place, over whatever is there.
-- Returns nothing. Runs on a copy, which is audited before it replaces the store.
--   :cursor      1, 65, 129, ...
--   :projection  the proved state there
--   :digest      its commit's state digest
REPLACE INTO checkpoints (cursor, projection, projection_digest)
VALUES (:cursor, CAST(:projection AS TEXT), CAST(:digest AS TEXT));
