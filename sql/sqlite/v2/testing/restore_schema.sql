-- Undo unguard.sql, in the same transaction. Returns nothing.
PRAGMA writable_schema = ON;

UPDATE main.sqlite_schema
SET (type, name, tbl_name, sql)
    = (SELECT type, name, tbl_name, sql FROM saved_schema WHERE id = sqlite_schema.rowid);
