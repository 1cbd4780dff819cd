-- Removes a copy that a move or a restore gave up on. It was never any Goal's authority, and no
-- other store can match: only scratch tenants have a colon in their name.
--   :tenant_id, :goal_id  the scratch tenant, and the Goal
WITH copy AS (
    DELETE FROM loopx_sqlite.stores
    WHERE tenant_id = :tenant_id AND goal_id = :goal_id AND starts_with(tenant_id, 'incoming:')
    RETURNING store_id
)
DELETE FROM loopx_sqlite.commits WHERE store_id IN (SELECT store_id FROM copy);
