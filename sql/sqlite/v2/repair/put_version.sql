-- Mark the file as a version 2 store again. The sqlite3 shell's .dump leaves the mark out.
-- Returns nothing. Runs on a copy, which is audited before it replaces the store.
PRAGMA user_version = 2;
