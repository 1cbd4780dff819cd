-- Make this the only row of `head`.
-- Returns nothing. Runs on a copy, which is audited before it replaces the store.
--   :cursor      the newest commit
--   :projection  the proved state there
--   :digest      that commit's state digest
DELETE FROM head;

INSERT INTO head (singleton, cursor, projection, state_digest)
VALUES (1, :cursor, CAST(:projection AS TEXT), CAST(:digest AS TEXT));
