-- In what order is each top-level member of the state edited?
-- Returns a row per operation to apply: the well-formed ones after `start`. The delta of `start` is
-- in its state already, so only a walk from the window before applies a checkpoint's own delta.
-- An operation changes one member only, so each member has a list of its own, numbered by `step`.
-- `until` is the cursor of the member's next edit, or NULL after its last.
--
-- Example: SELECT * FROM edits
--   member | step | cursor | until | kind   | path       | key    | at   | removed | value
--   leases | 1    | 2      | 3     | splice | $."leases" | leases | 0    | 1       | ["b"]
--   leases | 2    | 3      | NULL  | splice | $."leases" | leases | 1    | 0       | ["c"]
--   note   | 1    | 3      | NULL  | set    | $."note"   | note   | NULL | NULL    | "hi"
SELECT
    member,
    row_number() OVER in_order AS step,
    cursor,
    lead(cursor) OVER in_order AS until,
    kind, path, key, at, removed, value
FROM operations
WHERE is_valid AND cursor > (SELECT start FROM bounds)
WINDOW in_order AS (PARTITION BY member ORDER BY cursor, position)
