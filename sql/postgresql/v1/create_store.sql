-- Makes a Goal's store, empty, unless it has one.
--   :tenant_id, :goal_id  the Goal
--   :schema_version       the format of its commits
--   :store_identity       'postgresql:' and 32 hex digits
INSERT INTO loopx_sqlite.stores (tenant_id, goal_id, schema_version, store_identity)
VALUES (:tenant_id, :goal_id, :schema_version, :store_identity)
ON CONFLICT (tenant_id, goal_id) WHERE set_aside_at IS NULL DO NOTHING;
