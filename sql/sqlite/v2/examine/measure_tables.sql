-- How much of the file does each table and index take?
-- Returns a row for each, largest first. Reads every page, and needs SQLite's dbstat table.
SELECT name, pageno AS pages, pgsize AS bytes, unused AS unused_bytes
FROM dbstat
WHERE aggregate = TRUE
ORDER BY pgsize DESC, name;
