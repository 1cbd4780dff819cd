-- Does the head's projection hash to its digest, and reproduce the newest commit's digest?
-- Returns a row if it does not. Needs sha256(part, ...). Run check_head.sql first.
WITH hashed AS MATERIALIZED (
    SELECT
        head.cursor, head.state_digest, commit_digest,
        sha256(
            CAST(concat('{"events":', events, ',"expected_provider_revision":',
                        json_quote(iif(head.cursor > 1, store_identity || ':' || (head.cursor - 1))),
                        ',"next_projection":') AS BLOB),
            CAST(projection AS BLOB),
            CAST(concat(',"operation_id":', json_quote(CAST(operation_id AS TEXT)),
                        ',"receipts":', receipts, '}') AS BLOB)
        ) AS of_commit,
        sha256(CAST(projection AS BLOB)) AS of_state
    FROM head
    CROSS JOIN commits ON commits.cursor = head.cursor
    CROSS JOIN metadata
),
verdicts AS (
    SELECT
        cursor,
        of_commit IS commit_digest AS commit_digest_holds,
        of_state IS state_digest AS state_digest_holds
    FROM hashed
)
SELECT
    cursor,
    iif(state_digest_holds, 'commit_digest_mismatch', 'head_digest_mismatch') AS fault,
    CASE
        WHEN state_digest_holds THEN 'commits'
        WHEN commit_digest_holds THEN 'head.state_digest'
        ELSE 'head.projection'
    END AS place
FROM verdicts
WHERE NOT (state_digest_holds AND commit_digest_holds);
