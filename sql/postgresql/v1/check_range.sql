-- Does a commit lie outside 1..head? Returns the cursor of each, none when sound.
--   :store_id  the store
SELECT cursor
FROM loopx_sqlite.commits
JOIN loopx_sqlite.stores USING (store_id)
WHERE store_id = :store_id AND cursor NOT BETWEEN 1 AND head_cursor
ORDER BY cursor;
