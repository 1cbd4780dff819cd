-- Which tables has Litestream added? It stops replicating a store that loses them.
-- Returns the name and the definition of each. Their rows are only there to make it write a page.
SELECT name, sql
FROM sqlite_schema
WHERE type = 'table' AND name IN ('_litestream_seq', '_litestream_lock')
  AND sql GLOB 'CREATE TABLE *' AND sql NOT GLOB '*;*';
