-- SQLite's own check of the file's pages, b-trees and indexes.
-- Returns 'ok', or up to 20 complaints. Reads the whole file. CHECK constraints are left to the
-- audit, which names the cursor.
PRAGMA ignore_check_constraints = ON;
PRAGMA main.integrity_check(20);
