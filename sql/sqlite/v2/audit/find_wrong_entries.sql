-- Which entries of the index disagree with the table, and what do they hold?
-- Returns a row per entry. If it is the table that was damaged, this is the original operation id.
SELECT entry.cursor, CAST(entry.operation_id AS BLOB) AS operation_id
FROM commits AS entry INDEXED BY sqlite_autoindex_commits_1
WHERE entry.operation_id
    IS NOT (SELECT operation_id FROM commits NOT INDEXED WHERE cursor = entry.cursor);
