-- The store, and its commits from the newest checkpoint on, in one snapshot. Proves nothing.
-- Returns a row per commit, or one without a commit; no row if the Goal has no store.
-- Commits that the caller has proved are read again here, and left out if they are the same.
--   :tenant_id, :goal_id  the Goal
--   :operation_id         an operation to look up in the whole history, or NULL
--   :known_cursor         the newest commit that the caller has proved, or 0
--   :known_checksum       the checksum that came with it, or NULL
WITH store AS (
    SELECT *
    FROM loopx_sqlite.stores
    WHERE tenant_id = :tenant_id AND goal_id = :goal_id AND set_aside_at IS NULL
), live AS MATERIALIZED (
    SELECT *, sha256(convert_to(concat_ws(
        chr(10), store_id, cursor, previous_digest, commit_digest, events, receipts, state,
        operation_id), 'UTF8')) AS checksum
    FROM loopx_sqlite.commits
    WHERE store_id = (SELECT store_id FROM store)
      AND cursor >= (SELECT (head_cursor - 1) / 64 * 64 + 1 FROM store)
    ORDER BY cursor
    LIMIT 65  -- One more than a window, so that a commit past the head shows.
), summary AS MATERIALIZED (
    SELECT sha256(string_agg(checksum, '' ORDER BY cursor)) AS checksum,
           coalesce(sha256(string_agg(checksum, '' ORDER BY cursor)
                           FILTER (WHERE cursor <= :known_cursor)) = :known_checksum,
                    false) AS known_unchanged,
           (SELECT cursor
            FROM loopx_sqlite.commits
            WHERE store_id = (SELECT store_id FROM store)
              AND loopx_sqlite.operation_key(operation_id)
                  = loopx_sqlite.operation_key(:operation_id)) AS operation_cursor
    FROM live
)
SELECT store.store_id, store.schema_version, store.store_identity,
       store.head_cursor, store.head_digest, store.retired_to,
       summary.checksum, summary.known_unchanged, summary.operation_cursor,
       live.cursor, live.operation_id, live.previous_digest, live.commit_digest,
       live.state, live.events, live.receipts
FROM store
CROSS JOIN summary
LEFT JOIN live ON NOT (summary.known_unchanged AND live.cursor <= :known_cursor)
ORDER BY live.cursor;
