-- The stored digest of one commit. Proves nothing.
--   :store_id  the store
--   :cursor    the commit
SELECT commit_digest FROM loopx_sqlite.commits WHERE store_id = :store_id AND cursor = :cursor;
