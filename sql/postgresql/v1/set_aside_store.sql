-- Frees the Goal's name from its retired store, whose rows are kept. Returns a row if it did.
--   :tenant_id, :goal_id  the Goal
UPDATE loopx_sqlite.stores
SET set_aside_at = clock_timestamp()
WHERE tenant_id = :tenant_id AND goal_id = :goal_id
  AND retired_to IS NOT NULL AND set_aside_at IS NULL
RETURNING store_id;
