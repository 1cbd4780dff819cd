-- Does the head row name the newest commit, and agree with it?
-- Returns a row per fault, none when sound or when the store is empty. Reads a handful of rows.
-- Compares stored digests only; verify_head.sql recomputes them.
WITH newest AS (SELECT max(cursor) AS cursor FROM commits)

SELECT newest.cursor, 'head_missing' AS fault, 'head' AS place
FROM newest
WHERE NOT EXISTS (SELECT 1 FROM head)
  AND (newest.cursor IS NOT NULL OR EXISTS (SELECT 1 FROM checkpoints))

UNION ALL
SELECT NULL, 'stray_row', 'head' FROM head WHERE singleton IS NOT 1

UNION ALL
SELECT
    iif(typeof(head.cursor) = 'integer', head.cursor, newest.cursor),
    CASE
        WHEN typeof(head.cursor) <> 'integer' OR head.cursor < newest.cursor THEN 'head_not_newest'
        WHEN own.cursor IS NULL THEN 'commit_missing'
        ELSE 'head_digest_mismatch'
    END,
    CASE
        WHEN typeof(head.cursor) <> 'integer' OR head.cursor < newest.cursor THEN 'head.cursor'
        WHEN own.cursor IS NULL THEN 'commits'
        ELSE 'head.state_digest'
    END
FROM head
CROSS JOIN newest
LEFT JOIN commits AS own ON own.cursor = head.cursor
-- IS NOT, because <> would let a NULL through.
WHERE head.cursor IS NOT newest.cursor OR head.state_digest IS NOT own.state_digest

UNION ALL
SELECT head.cursor, 'wrong_type', 'head.projection'
FROM head WHERE typeof(projection) <> 'text' AND typeof(head.cursor) = 'integer'

UNION ALL
SELECT own.cursor, 'parent_mismatch', 'commits.parent_state_digest'
FROM head
JOIN commits AS own ON own.cursor = head.cursor
LEFT JOIN commits AS parent ON parent.cursor = own.cursor - 1
WHERE own.parent_state_digest IS NOT parent.state_digest
  AND (parent.cursor IS NOT NULL OR own.cursor = 1)  -- A missing parent is a gap.

UNION ALL
SELECT (newest.cursor - 1) / 64 * 64 + 1, 'checkpoint_missing', 'checkpoints'
FROM newest
WHERE newest.cursor > 0
  AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE cursor = (newest.cursor - 1) / 64 * 64 + 1);
