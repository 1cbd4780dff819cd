-- Is `cursor` still the integer key of the tables that have one?
-- Returns the name of each table where it is not. No row of such a table can be told from another.
SELECT stored.name
FROM sqlite_schema AS stored
WHERE stored.name IN ('commits', 'checkpoints')
  -- NULL for a table that cannot be read at all, which the audit reports in its turn.
  AND NOT (SELECT max(own.name = 'cursor' AND own.pk = 1 AND upper(own.type) = 'INTEGER')
           FROM pragma_table_info(stored.name) AS own);
