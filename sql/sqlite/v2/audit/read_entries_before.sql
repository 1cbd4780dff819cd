-- Which entries of the index were jumped over, with a page that cannot be read?
-- Returns them as read_entries.sql does, but backwards, until it fails on that page.
--   :after   where the jump began
--   :before  where it ended
SELECT cursor, CAST(operation_id AS BLOB) AS operation_id
FROM commits INDEXED BY sqlite_autoindex_commits_1
WHERE commits.operation_id > CAST(:after AS TEXT) AND commits.operation_id <= CAST(:before AS TEXT)
ORDER BY commits.operation_id DESC;
