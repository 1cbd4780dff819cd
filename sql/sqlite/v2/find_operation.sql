-- At which cursor did this operation commit, going by the index?
-- Returns one row or none. Neither is proof: for a row, prove its window and see that `is_stored`
-- is true; for none, run check_hidden_operation.sql.
--   :operation_id  the operation
SELECT
    entry.cursor,
    (SELECT operation_id FROM commits NOT INDEXED WHERE cursor = entry.cursor) IS :operation_id
        AS is_stored
FROM commits AS entry
WHERE entry.operation_id = :operation_id;
