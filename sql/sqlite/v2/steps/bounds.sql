-- Which commits are to be proved?
-- Returns one row: the walk begins with the state at `start`, and proves `first` to `last`, both
-- included. A checkpoint's own commit is among those. That of a :known state is proved already.
-- Without :known, the walk can only begin at a checkpoint, so :start goes back to one.
-- Some tools bind every value as text, and a blank one as '', hence each CAST and nullif.
--
-- Example: SELECT * FROM bounds
--   start | first | last
--   1     | 1     | 3
SELECT
    start,
    iif(:known <> '', start + 1, start) AS first,
    coalesce(CAST(nullif(:cursor, '') AS INTEGER),
             min(start + 63, (SELECT max(cursor) FROM commits))) AS last
FROM (
    SELECT coalesce(
        iif(:known <> '', CAST(nullif(:start, '') AS INTEGER)),
        (CAST(coalesce(nullif(:start, ''), nullif(:cursor, ''), (SELECT max(cursor) FROM commits))
              AS INTEGER) - 1) / 64 * 64 + 1
    ) AS start
)
