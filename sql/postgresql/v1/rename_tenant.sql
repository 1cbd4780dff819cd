-- Gives a store that was built under a scratch tenant to its real one, where hosts can find it.
-- Returns a row, or none if that tenant has a store of this Goal that is not set aside.
--   :store_id   the store
--   :tenant_id  its real tenant
UPDATE loopx_sqlite.stores AS incoming
SET tenant_id = :tenant_id
WHERE store_id = :store_id
  AND NOT EXISTS (SELECT
                  FROM loopx_sqlite.stores
                  WHERE tenant_id = :tenant_id AND goal_id = incoming.goal_id
                    AND set_aside_at IS NULL)
RETURNING store_id;
