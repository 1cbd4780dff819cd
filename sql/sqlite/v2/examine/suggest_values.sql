-- Which values aim the other queries at one commit of this store?
-- Returns one row, with a column for each parameter that it can suggest. Proves nothing.
--   :cursor        NULL; or the commit
--   :operation_id  NULL; or the commit's operation
--   :start         NULL; or a checkpoint, for the end of its window. With none, the newest commit
WITH chosen AS (
    SELECT CASE
        WHEN :cursor IS NOT NULL THEN :cursor
        WHEN :operation_id IS NOT NULL
            THEN (SELECT cursor FROM commits WHERE operation_id = :operation_id)
        ELSE (SELECT min(max(cursor), coalesce(:start + 63, max(cursor))) FROM commits)
    END AS cursor
)
SELECT
    chosen.cursor,
    (chosen.cursor - 1) / 64 * 64 + 1 AS start,
    chosen.cursor + 1 AS before,
    commits.operation_id,
    commits.commit_digest,
    store_identity || ':' || chosen.cursor AS expected_revision,
    store_identity AS identity,
    goal_id,
    '' AS mentions,
    100 AS "limit"
FROM chosen
LEFT JOIN commits ON commits.cursor = chosen.cursor
LEFT JOIN metadata
LIMIT 1;  -- A damaged `metadata` may have more rows.
