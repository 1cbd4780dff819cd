-- Does the head's projection hash to its digest, and reproduce the newest commit's digest?
-- Returns a row if it does not. Needs sha256(part, ...). Run check_head.sql first.
WITH
head_digests AS MATERIALIZED (#include steps/head_digests.sql),

verdicts AS (
    SELECT
        cursor,
        state_hash IS state_digest AS state_digest_holds,
        commit_hash IS commit_digest AS commit_digest_holds
    FROM head_digests
)
SELECT
    cursor,
    iif(state_digest_holds, 'commit_digest_mismatch', 'head_digest_mismatch') AS fault,
    CASE
        WHEN state_digest_holds THEN 'commits'
        -- The commit digest covers the state too, so if it holds, the projection is sound.
        WHEN commit_digest_holds THEN 'head.state_digest'
        ELSE 'head.projection'
    END AS place
FROM verdicts
WHERE NOT (state_digest_holds AND commit_digest_holds);
