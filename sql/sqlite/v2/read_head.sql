-- The head, and everything else that its proof depends on.
-- Returns one row, whose cursor is NULL if there is no head. Proves nothing: a store that reads
-- the same bytes again knows that its earlier proof still holds. Blobs, because damage need not be
-- valid UTF-8.
SELECT
    CAST(head.cursor AS INTEGER) AS cursor,
    CAST(head.projection AS BLOB) AS projection,
    CAST(head.state_digest AS BLOB) AS state_digest,
    CAST(newest.commit_digest AS BLOB) AS commit_digest,
    CAST(metadata.store_identity AS BLOB) AS store_identity,
    CAST(concat_ws(char(10),
        metadata.schema_version, metadata.goal_id,
        newest.operation_id, newest.state_digest, newest.parent_state_digest,
        newest.events, newest.receipts,
        (SELECT state_digest FROM commits WHERE cursor = head.cursor - 1),
        (SELECT max(cursor) FROM commits),
        (SELECT max(cursor) FROM checkpoints)
    ) AS BLOB) AS the_rest
FROM (SELECT 1)
LEFT JOIN metadata
LEFT JOIN head
LEFT JOIN commits AS newest ON newest.cursor = head.cursor;
