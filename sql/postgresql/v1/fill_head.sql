-- Moves an empty store's head to the end of the history that it was just given, once: a row that
-- one transaction updates again and again gets slower each time. Returns a row if it did.
--   :store_id                the store
--   :cursor, :commit_digest  the last commit
UPDATE loopx_sqlite.stores
SET head_cursor = :cursor, head_digest = :commit_digest
WHERE store_id = :store_id AND head_cursor = 0 AND retired_to IS NULL
RETURNING store_id;
