-- The index does not know this operation. Is it in the table all the same?
-- Returns a row per fault, none when the operation is new. Reads one window and three more rows.
-- Misses only an id that was changed in the table and in the index alike, outside the live window,
-- and is sent without its original expected revision.
--   :operation_id   the operation
--   :start          the live window's checkpoint, or NULL to look it up
--   :after_basis    NULL; or, for a stale basis, the cursor that followed it
--   :commit_digest  NULL; or the request's digest at :after_basis, which finds a damaged id too

-- Without the index, look where a retry's first attempt would be.
SELECT cursor, 'operation_hidden' AS fault, 'commits.operation_id' AS place
FROM commits NOT INDEXED
WHERE operation_id = :operation_id
  AND cursor >= coalesce(CAST(nullif(:start, '') AS INTEGER),
                         ((SELECT max(cursor) FROM commits) - 1) / 64 * 64 + 1)

UNION ALL
SELECT cursor, 'operation_hidden', 'commits.operation_id'
FROM commits NOT INDEXED
WHERE cursor = :after_basis AND (operation_id = :operation_id OR commit_digest = :commit_digest)

-- A damaged entry stays where it was in the index, so a search that it misleads ends beside it.
-- The entry on each side must therefore agree with its row. It must also sort before the entry
-- beyond it, because a damaged pointer shows a sound entry in the wrong place.
--     index   op-4 -> 4    op-5x -> 5    op-6 -> 6
--     table   4: op-4      5: op-5       6: op-6
-- Here a search for op-5 fails between op-4 and op-5x, and op-5x disagrees with row 5.
UNION ALL
SELECT entry.cursor, 'operation_hidden', 'commits.operation_id'
FROM (
    SELECT * FROM (
        SELECT cursor, operation_id, operation_id <= (
            SELECT operation_id FROM commits WHERE operation_id < :operation_id
            ORDER BY operation_id DESC LIMIT 1 OFFSET 1) AS is_out_of_order
        FROM commits WHERE operation_id < :operation_id ORDER BY operation_id DESC LIMIT 1)
    UNION ALL
    SELECT * FROM (
        SELECT cursor, operation_id, operation_id >= (
            SELECT operation_id FROM commits WHERE operation_id > :operation_id
            ORDER BY operation_id LIMIT 1 OFFSET 1)
        FROM commits WHERE operation_id > :operation_id ORDER BY operation_id LIMIT 1)
) AS entry
WHERE entry.is_out_of_order
   OR entry.operation_id
      IS NOT (SELECT operation_id FROM commits NOT INDEXED WHERE cursor = entry.cursor);
