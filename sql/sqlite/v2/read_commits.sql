-- What the commits from :start to :cursor recorded.
-- Returns a row per commit, oldest first. Prove their windows first.
--   :start   the first commit
--   :cursor  the last commit
SELECT cursor, operation_id, CAST(events AS BLOB) AS events, CAST(receipts AS BLOB) AS receipts
FROM commits
WHERE cursor BETWEEN CAST(:start AS INTEGER) AND CAST(:cursor AS INTEGER)
ORDER BY cursor;
