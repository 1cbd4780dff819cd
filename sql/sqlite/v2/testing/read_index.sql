-- The entries of the index on operation_id.
-- Returns a row for each, in the shape of read_column.sql.
SELECT cursor, typeof(operation_id), CAST(operation_id AS BLOB)
FROM commits INDEXED BY sqlite_autoindex_commits_1;
