-- What is this Goal's store, and where is its head? No row if it has none. Proves nothing.
--   :tenant_id, :goal_id  the Goal
SELECT store_id, schema_version, store_identity, head_cursor, head_digest, retired_to
FROM loopx_sqlite.stores
WHERE tenant_id = :tenant_id AND goal_id = :goal_id AND set_aside_at IS NULL;
