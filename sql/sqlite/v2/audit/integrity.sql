-- SQLite's own check of the file's pages, b-trees, indexes and constraints.
-- Returns 'ok', or up to 20 complaints. Reads the whole file. A sound row that breaks a constraint
-- means that the schema is damaged, and would refuse the next commit.
SELECT integrity_check AS complaint FROM pragma_integrity_check(20)
UNION ALL
SELECT 'the head names no row of ' || parent FROM pragma_foreign_key_check('head');
