-- Are the commits from :start to :cursor all there, stored as text, and linked into one chain?
-- Returns a row per fault, none when sound. Reads only those commits.
-- Compares stored digests only; verify_window.sql recomputes them.
-- The link of :start to its parent is checked only at commit 1, which must have none.
--   :start   the first commit; blank for the checkpoint of :cursor
--   :cursor  the last commit; blank for the last of the window
WITH RECURSIVE
-- Some tools bind every value as text, and a blank one as '', hence each CAST and nullif.
bounds AS (
    SELECT start, coalesce(CAST(nullif(:cursor, '') AS INTEGER),
                           min(start + 63, (SELECT max(cursor) FROM commits))) AS last
    FROM (SELECT coalesce(
        CAST(nullif(:start, '') AS INTEGER),
        (coalesce(nullif(:cursor, ''), (SELECT max(cursor) FROM commits)) - 1) / 64 * 64 + 1
    ) AS start)
),
expected (cursor, start, last) AS (
    SELECT max(start, 1), start, last FROM bounds WHERE start IS NOT NULL
    UNION ALL
    SELECT cursor + 1, start, last FROM expected
    WHERE cursor < last
      -- However large :cursor is, the list ends a window past the newest commit.
      AND (cursor <= start + 64 OR cursor < (SELECT max(cursor) FROM commits) + 64)
),
inspected AS (
    SELECT
        expected.cursor,
        CASE
            WHEN own.cursor IS NULL THEN 'commits'
            WHEN typeof(own.operation_id) <> 'text' THEN 'commits.operation_id'
            WHEN typeof(own.delta) <> 'text' THEN 'commits.delta'
            WHEN typeof(own.events) <> 'text' THEN 'commits.events'
            WHEN typeof(own.receipts) <> 'text' THEN 'commits.receipts'
            -- IS NOT, because <> would let a NULL through. The first commit has no parent.
            WHEN (own.cursor = 1 OR own.cursor > start AND parent.cursor IS NOT NULL)
             AND own.parent_state_digest IS NOT parent.state_digest
                THEN 'commits.parent_state_digest'
        END AS place
    FROM expected
    LEFT JOIN commits AS own ON own.cursor = expected.cursor
    LEFT JOIN commits AS parent ON parent.cursor = expected.cursor - 1
)
SELECT
    cursor,
    CASE place
        WHEN 'commits' THEN 'commit_missing'
        WHEN 'commits.parent_state_digest' THEN 'parent_mismatch'
        ELSE 'wrong_type'
    END AS fault,
    place
FROM inspected
WHERE place IS NOT NULL

UNION ALL  -- Bounds that make no sense must not look like a sound window.
SELECT NULL, 'invalid_range', 'parameters' FROM bounds WHERE last < max(start, 1);
