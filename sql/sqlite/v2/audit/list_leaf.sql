-- After move_root.sql, which commits or checkpoints does that page seem to hold?
-- Returns the kind and the cursor of each. Proves nothing. A row is read here as if it were a
-- commit's: only those have all the columns, and a checkpoint's fills just the first two.
SELECT
    iif(typeof(delta) = 'text' OR typeof(receipts) = 'text', 'commit', 'checkpoint') AS kind,
    cursor
FROM commits NOT INDEXED
WHERE kind = 'commit' OR (typeof(commit_digest) = 'text' AND typeof(state_digest) = 'null');
