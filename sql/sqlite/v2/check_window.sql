-- Are the commits from :start to :cursor all there, stored as text, and linked into one chain?
-- Returns a row per fault, none when sound. Reads only those commits.
-- Compares stored digests only; verify_window.sql recomputes them.
--   :start   the first commit, usually a checkpoint (1, 65, 129, ...); its own link is not checked
--   :cursor  the last commit
WITH RECURSIVE expected (cursor) AS (
    SELECT max(:start, 1)
    UNION ALL
    SELECT cursor + 1 FROM expected WHERE cursor < :cursor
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
            WHEN (own.cursor = 1 OR own.cursor > :start AND parent.cursor IS NOT NULL)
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
WHERE place IS NOT NULL;
