-- Did an operation commit twice? A sound index makes that impossible, so ask only of a damaged one.
-- Returns the cursors of the first and the last commit of each such operation. Reads every commit.
SELECT min(cursor) AS first, max(cursor) AS last
FROM commits NOT INDEXED
WHERE operation_id IS NOT NULL
GROUP BY operation_id
HAVING first <> last;  -- Not a count: a page written in the wrong place shows one commit twice.
