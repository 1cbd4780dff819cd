-- Which operation does the index have for each cursor?
-- Returns its entries in order of id. Reads no row of the table, so it can name a commit that is gone.
--   :after  where to start: '', or a text beyond a page that cannot be read
SELECT cursor, CAST(operation_id AS BLOB) AS operation_id
FROM commits INDEXED BY sqlite_autoindex_commits_1
WHERE commits.operation_id > CAST(:after AS TEXT)
ORDER BY commits.operation_id;
