-- Under which tenant is this store now? No row if the database does not have it.
--   :goal_id, :store_identity  the store
SELECT store_id, tenant_id
FROM loopx_sqlite.stores
WHERE goal_id = :goal_id AND store_identity = :store_identity
FOR UPDATE;
