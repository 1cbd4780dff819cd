-- One commit exactly as stored.
-- Returns one row or none. Proves nothing. Blobs, because damage need not be valid UTF-8;
-- `mistyped` names the columns that are not text.
--   :cursor  the commit
SELECT
    CAST(operation_id AS BLOB) AS operation_id,
    CAST(commit_digest AS BLOB) AS commit_digest,
    CAST(state_digest AS BLOB) AS state_digest,
    CAST(parent_state_digest AS BLOB) AS parent_state_digest,
    CAST(delta AS BLOB) AS delta,
    CAST(events AS BLOB) AS events,
    CAST(receipts AS BLOB) AS receipts,
    concat_ws(' ',
        iif(typeof(operation_id) <> 'text', 'operation_id', NULL),
        iif(typeof(commit_digest) <> 'text', 'commit_digest', NULL),
        iif(typeof(state_digest) <> 'text', 'state_digest', NULL),
        iif(typeof(parent_state_digest) NOT IN ('text', 'null'), 'parent_state_digest', NULL),
        iif(typeof(delta) <> 'text', 'delta', NULL),
        iif(typeof(events) <> 'text', 'events', NULL),
        iif(typeof(receipts) <> 'text', 'receipts', NULL)
    ) AS mistyped
FROM commits
WHERE cursor = :cursor;
