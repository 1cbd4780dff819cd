-- Which commits have receipts that hold this text?
-- Returns their cursors, newest first. Proves nothing, and may read every commit.
--   :before    only cursors below this one
--   :mentions  the text; '' matches all
--   :limit     the most rows to return
SELECT cursor
FROM commits
WHERE cursor < :before AND instr(CAST(receipts AS BLOB), CAST(:mentions AS BLOB))
ORDER BY cursor DESC
LIMIT :limit;
