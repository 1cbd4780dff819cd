-- Are the commits from :start to :cursor, byte for byte, some that have been proved before?
-- Returns one row. Unless `is_proved` is true, run the window's proof. Needs sha256(part, ...).
-- The proof reads nothing but these bytes, so the same bytes would pass it again. They are known
-- either whole, to a process that proved them, or by their digest, from one that did.
-- `transcript` is one blob that spells out every cell of those commits, with its type.
--   :start              the first commit. If it has a checkpoint, that is read too
--   :cursor             the last commit
--   :checkpoint         NULL; or the `checkpoint` that was proved, which is not returned again
--   :checkpoint_digest  NULL; or the `checkpoint_digest` that came with it
--   :transcript         NULL; or the `transcript` that was proved, which is not returned again
--   :digest             NULL; or the SHA-256 of a `transcript` that was proved
WITH lines AS (
    SELECT concat_ws(char(10),
        cursor, operation_id, commit_digest, state_digest, parent_state_digest,
        -- A large cell is replaced by its digest, so that 64 of them fit in memory.
        iif(octet_length(delta) > 262144, sha256(CAST(delta AS BLOB)), delta),
        iif(octet_length(events) > 262144, sha256(CAST(events AS BLOB)), events),
        iif(octet_length(receipts) > 262144, sha256(CAST(receipts AS BLOB)), receipts),
        typeof(operation_id), typeof(commit_digest), typeof(state_digest),
        typeof(parent_state_digest), typeof(delta), typeof(events), typeof(receipts), ''
    ) AS line
    FROM commits
    WHERE cursor BETWEEN CAST(:start AS INTEGER) AND CAST(:cursor AS INTEGER)
),
stored AS (
    SELECT
        CAST(projection AS BLOB) AS checkpoint,
        CAST(projection_digest AS BLOB) AS checkpoint_digest,
        CAST(concat(
            -- What a window has besides its commits. The identity is in every commit's digest.
            iif(checkpoints.cursor IS NOT NULL, concat_ws(char(10),
                store_identity, typeof(projection), typeof(projection_digest), projection_digest, ''
            )),
            (SELECT group_concat(line, '') FROM lines)
        ) AS BLOB) AS transcript
    FROM metadata LEFT JOIN checkpoints ON checkpoints.cursor = CAST(:start AS INTEGER)
    LIMIT -1 OFFSET 0  -- Read the row once, not once for each use of a column.
)
SELECT
    CASE
        -- This process proved these very bytes.
        WHEN transcript IS :transcript AND checkpoint IS :checkpoint THEN 1
        -- No other process left a digest,
        WHEN nullif(:digest, '') IS NULL THEN 0
        -- or it proved other commits.
        WHEN sha256(transcript) IS NOT :digest THEN 0
        -- It proved these. But the transcript has the checkpoint's digest and not its text. So
        -- either this process has proved that text,
        WHEN checkpoint IS :checkpoint AND checkpoint_digest IS :checkpoint_digest THEN 1
        -- or it is hashed now.
        ELSE CAST(sha256(checkpoint) AS BLOB) IS checkpoint_digest
    END AS is_proved,
    nullif(checkpoint, :checkpoint) AS checkpoint,
    checkpoint_digest,
    nullif(transcript, :transcript) AS transcript
FROM stored;
