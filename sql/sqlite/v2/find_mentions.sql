-- Which commits have receipts that hold this text?
-- Returns their cursors, newest first. Proves nothing, and may read every commit.
--   :before    NULL; or only cursors below this one
--   :mentions  the text; '' matches all
--   :limit     NULL; or the most rows to return
SELECT cursor
FROM commits
WHERE cursor < CAST(coalesce(nullif(:before, ''), 9223372036854775807) AS INTEGER)
  AND instr(CAST(receipts AS BLOB), CAST(coalesce(:mentions, '') AS BLOB))
ORDER BY cursor DESC
LIMIT coalesce(nullif(:limit, ''), -1);
