-- Do the cursors run from 1 to the newest with no gap, each with one entry in the index?
-- Returns a row per fault (for a gap, its first cursor), none when sound.
-- A sound store costs one count of the index's pages; only a wrong count reads the table.
WITH
counted AS MATERIALIZED (
    SELECT (SELECT count(*) FROM commits) <> coalesce((SELECT max(cursor) FROM commits), 0)
           OR (SELECT min(cursor) FROM commits) <> 1 AS is_wrong
),
located AS MATERIALIZED (
    SELECT
        CASE WHEN own.cursor < 1 THEN own.cursor
             ELSE coalesce((SELECT max(cursor) FROM commits WHERE cursor BETWEEN 1 AND own.cursor - 1), 0) + 1
        END AS cursor,
        iif(own.cursor < 1, 'stray_row', 'commit_missing') AS fault
    FROM counted CROSS JOIN commits AS own NOT INDEXED
    WHERE counted.is_wrong
      AND own.cursor <> 1
      AND (own.cursor < 1 OR NOT EXISTS (SELECT 1 FROM commits WHERE cursor = own.cursor - 1))
)
SELECT cursor, fault, 'commits' AS place FROM located
UNION ALL
-- The table has no gap, so the index miscounted it. check_index.sql finds the entry.
SELECT NULL, 'index_miscounts', 'commits.operation_id'
FROM counted WHERE is_wrong AND NOT EXISTS (SELECT 1 FROM located);
