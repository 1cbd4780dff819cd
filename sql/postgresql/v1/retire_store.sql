-- Retires a store, or puts it back in service. Commits wait on the same row, so each lands wholly
-- before this or not at all. Returns a row if it was done.
--   :store_id    the store
--   :retired_to  where the Goal went; NULL puts the store back in service
UPDATE loopx_sqlite.stores
SET retired_to = :retired_to
WHERE store_id = :store_id
  AND set_aside_at IS NULL
  -- Of two hosts that move the Goal at once, only one may take it.
  AND coalesce(retired_to = :retired_to, true)
RETURNING store_id;
