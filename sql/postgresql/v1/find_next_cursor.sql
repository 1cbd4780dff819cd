-- Where does the stored history go on? Returns the next cursor that has a row, or NULL.
--   :store_id  the store
--   :after     only cursors past this one
SELECT min(cursor) FROM loopx_sqlite.commits WHERE store_id = :store_id AND cursor > :after;
