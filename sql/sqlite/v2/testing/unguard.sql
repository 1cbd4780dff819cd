-- Let this connection write what the schema forbids, until restore_schema.sql puts it back.
-- Returns nothing. The schema's version is left alone, so other connections notice no change.
--   :detach_index  true to leave the index behind when a row changes, and to expose its entries as
--                  the table operation_index
PRAGMA ignore_check_constraints = ON;
PRAGMA writable_schema = ON;
CREATE TEMP TABLE saved_schema AS SELECT rowid AS id, * FROM main.sqlite_schema;

UPDATE main.sqlite_schema
SET sql = replace(replace(sql, 'NOT NULL', ''), 'UNIQUE', iif(:detach_index, '', 'UNIQUE'));

UPDATE main.sqlite_schema
SET type = 'table', name = 'operation_index', tbl_name = 'operation_index',
    sql = 'CREATE TABLE operation_index (operation_id, cursor, PRIMARY KEY (operation_id, cursor)) '
          || 'WITHOUT ROWID'
WHERE name = 'sqlite_autoindex_commits_1' AND :detach_index;

PRAGMA writable_schema = RESET;
