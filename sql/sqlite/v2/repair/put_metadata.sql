-- Make this the only row of `metadata`.
-- Returns nothing. Runs on a copy, which is audited before it replaces the store.
--   :goal_id   the Goal
--   :identity  the identity that the commit digests prove
DELETE FROM metadata;

INSERT INTO metadata (singleton, schema_version, goal_id, store_identity)
VALUES (1, 'loopx_sqlite_authority_store_v2', :goal_id, :identity);
