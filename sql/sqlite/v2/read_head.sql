-- The head and all that verify_head.sql reads with it. Are they the bytes that were proved before?
-- Returns one row, or none in an empty store. Unless `is_proved` is true, run verify_head.sql.
-- Run check_head.sql first. Blobs, because damage need not be valid UTF-8.
--   :projection  NULL; or the projection that was proved last, which is then not returned again
--   :the_rest    NULL; or what this file returned with it
SELECT
    cursor,
    nullif(projection, :projection) AS projection,
    state_digest,
    commit_digest,
    the_rest,
    projection IS :projection AND the_rest IS :the_rest AS is_proved
FROM (
    SELECT
        head.cursor,
        CAST(head.projection AS BLOB) AS projection,
        CAST(head.state_digest AS BLOB) AS state_digest,
        CAST(newest.commit_digest AS BLOB) AS commit_digest,
        CAST(concat_ws(char(10),
            metadata.store_identity, head.cursor, head.state_digest,
            newest.commit_digest, newest.operation_id, newest.events, newest.receipts,
            -- Text sorts before every blob, so this tells if a digest has turned into one.
            max(head.state_digest, newest.commit_digest) < x''
        ) AS BLOB) AS the_rest
    FROM head
    CROSS JOIN commits AS newest ON newest.cursor = head.cursor
    CROSS JOIN metadata
    LIMIT -1 OFFSET 0  -- Read the row once, not once for each use of a column.
);
