-- Which windows have a checkpoint to be proved from?
-- Returns a row for each, oldest first, with its last commit. Proves nothing.
SELECT cursor AS start, min(cursor + 63, (SELECT max(cursor) FROM commits)) AS last
FROM checkpoints
WHERE cursor % 64 = 1 AND cursor <= (SELECT max(cursor) FROM commits)
ORDER BY cursor;
