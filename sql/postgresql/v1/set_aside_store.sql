-- Frees the Goal's name from its retired store, whose rows are kept. Returns a row if it did.
--   :store_id  the store
UPDATE loopx_sqlite.stores
SET set_aside_at = clock_timestamp()
WHERE store_id = :store_id AND retired_to IS NOT NULL AND set_aside_at IS NULL
RETURNING store_id;
