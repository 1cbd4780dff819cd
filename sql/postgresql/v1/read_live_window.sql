-- The store, and its commits from the newest checkpoint on, in one snapshot. Proves nothing.
-- Returns a row per commit, or one without a commit; no row if the Goal has no store.
-- Commits that the caller has proved are read again here, and left out if they are the same.
--   :tenant_id, :goal_id  the Goal
--   :operation_id         an operation to look up in the whole history, or NULL
--   :known_cursor         the newest commit that the caller has proved, or 0
--   :known_checksum       the checksum that came with it, or NULL
SELECT store.store_id, store.schema_version, store.store_identity,
       store.head_cursor, store.head_digest, store.retired_to,
       summary.checksum, summary.known_unchanged, operation.cursor,
       unproved.cursor, unproved.operation_id, unproved.previous_digest, unproved.commit_digest,
       unproved.state, unproved.events, unproved.receipts
FROM loopx_sqlite.stores AS store
CROSS JOIN LATERAL (
    SELECT sha256(string_agg(checksum, '')) AS checksum,
           coalesce(sha256(string_agg(checksum, '') FILTER (WHERE cursor <= :known_cursor))
                    = :known_checksum, false) AS known_unchanged
    FROM (SELECT cursor,
                 -- The state is hashed apart, because joining it to the rest would copy it.
                 sha256(textsend(state)) || sha256(textsend(concat_ws(chr(10),
                     store_id, cursor, previous_digest, commit_digest, events, receipts,
                     operation_id))) AS checksum
          FROM loopx_sqlite.commits
          WHERE store_id = store.store_id AND cursor > (store.head_cursor - 1) / 64 * 64
          ORDER BY cursor
          LIMIT 65) AS live  -- One more than a window, so that a commit past the head shows.
) AS summary
LEFT JOIN loopx_sqlite.commits AS operation
    ON operation.store_id = store.store_id
   AND loopx_sqlite.operation_key(operation.operation_id) = loopx_sqlite.operation_key(:operation_id)
LEFT JOIN LATERAL (
    SELECT *
    FROM loopx_sqlite.commits
    WHERE store_id = store.store_id
      AND cursor > greatest((store.head_cursor - 1) / 64 * 64,
                            CASE WHEN summary.known_unchanged THEN :known_cursor END)
    ORDER BY cursor
    LIMIT 65
) AS unproved ON true
WHERE store.tenant_id = :tenant_id AND store.goal_id = :goal_id AND store.set_aside_at IS NULL
ORDER BY unproved.cursor;
