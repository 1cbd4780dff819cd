-- The bytes that the proof of a window depends on.
-- Returns the checkpoint and then each commit, as one blob a row. Proves nothing: a store that
-- reads the same bytes again knows that its earlier proof still holds.
--   :start   the first commit; if it has a checkpoint, that comes first
--   :cursor  the last commit
SELECT CAST(concat_ws(char(10),
    cursor, typeof(projection), typeof(projection_digest), projection_digest, projection
) AS BLOB) AS stored
FROM checkpoints
WHERE cursor = :start

UNION ALL
SELECT CAST(concat_ws(char(10),
    cursor, operation_id, commit_digest, state_digest, parent_state_digest, delta, events, receipts,
    -- Text sorts before every blob, so this tells if a cell has turned into one.
    max(operation_id, commit_digest, state_digest, coalesce(parent_state_digest, ''),
        delta, events, receipts) < x''
) AS BLOB)
FROM commits
WHERE cursor BETWEEN :start AND :cursor;
