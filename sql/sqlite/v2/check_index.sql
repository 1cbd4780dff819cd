-- Does the unique index on operation_id hold exactly the ids of the table?
-- Returns a row per fault, none when sound. Reads every commit.
-- An id that the index has lost would read as never committed, and could commit again.
SELECT stored.cursor, 'operation_hidden' AS fault, 'commits.operation_id' AS place
FROM commits AS stored NOT INDEXED
WHERE stored.cursor IS NOT (SELECT cursor FROM commits WHERE operation_id = stored.operation_id)

UNION ALL
SELECT entry.cursor, 'index_entry_wrong', 'commits.operation_id'
FROM commits AS entry INDEXED BY sqlite_autoindex_commits_1
WHERE entry.operation_id
    IS NOT (SELECT operation_id FROM commits NOT INDEXED WHERE cursor = entry.cursor);
