-- Which is the newest commit that has a checkpoint to be proved from?
-- Returns one row, with 0 if there is none. Proves nothing.
SELECT coalesce(max(cursor), 0) AS cursor
FROM commits
WHERE cursor < (SELECT max(cursor) + 64
                FROM checkpoints
                WHERE cursor <= (SELECT count(*) + 64 FROM commits NOT INDEXED));
