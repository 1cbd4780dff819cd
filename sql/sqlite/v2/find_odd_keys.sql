-- A window failed its proof. Might it hold keys that are sound but that SQLite cannot address?
-- Returns the checkpoint and the deltas that hold NUL or a lone surrogate anywhere. In a value that
-- is harmless. In a key it makes the store unsupported, which is not the same as damaged.
--   :start   the window's checkpoint
--   :cursor  its last commit
SELECT cursor, CAST(document AS BLOB) AS document
FROM (
    SELECT cursor, projection AS document FROM checkpoints WHERE cursor = :start
    UNION ALL
    SELECT cursor, delta FROM commits WHERE cursor BETWEEN :start AND :cursor
)
WHERE instr(document, '\u0000') OR instr(document, '\ud');
