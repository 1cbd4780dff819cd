-- Which commits have receipts that hold this text?
-- Returns their cursors, newest first. Proves nothing, and may read every commit of the store.
--   :store_id  the store
--   :before    only cursors below this one
--   :mentions  the text, as UTF-8 bytes; empty matches all
--   :limit     the most rows to return
SELECT cursor
FROM loopx_sqlite.commits
WHERE store_id = :store_id AND cursor < :before
  AND position(:mentions IN convert_to(receipts, 'UTF8')) > 0
ORDER BY cursor DESC
LIMIT :limit;
