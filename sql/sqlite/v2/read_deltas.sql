-- The deltas of the commits after :start, up to :cursor, unless they are too large to be of use.
-- Returns a row per commit, oldest first, or none. Proves nothing: a store edits its parsed state
-- with them, and keeps the result only if it spells the proved head.
--   :start       the last commit that the store has seen
--   :cursor      the head
--   :most_bytes  of all the deltas together
WITH wanted AS NOT MATERIALIZED (
    SELECT cursor, delta FROM commits
    WHERE cursor > CAST(:start AS INTEGER) AND cursor <= CAST(:cursor AS INTEGER)
)
SELECT CAST(delta AS BLOB) AS delta
FROM wanted
WHERE (SELECT total(octet_length(delta)) FROM wanted) <= CAST(:most_bytes AS INTEGER)
ORDER BY cursor;
