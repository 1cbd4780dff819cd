-- Where do the format's own tables and index begin, and what are their columns?
-- Returns a row per column, to be compared with those of a new store. Proves nothing.
SELECT stored.name, stored.type, stored.tbl_name, stored.rootpage, own.name AS column, own.type, own.pk
FROM sqlite_schema AS stored
LEFT JOIN pragma_table_info(stored.name) AS own
WHERE stored.name IN ('metadata', 'commits', 'sqlite_autoindex_commits_1', 'checkpoints', 'head')
ORDER BY stored.name, own.cid;
