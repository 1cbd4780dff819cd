-- What does the checkpoint at :start hash to, and which two digests are stored for it?
-- Returns one row, even if the checkpoint is missing; none for an empty store and a blank :start.
--
-- Example: SELECT * FROM checkpoint_digests
--   cursor | is_present | projection_digest | state_digest | state_hash
--   1      | 1          | 0b8898...         | 0b8898...    | 0b8898...
SELECT
    start AS cursor,
    checkpoints.cursor IS NOT NULL AS is_present,
    projection_digest,
    commits.state_digest,
    iif(typeof(projection) = 'text', sha256(CAST(projection AS BLOB)), NULL) AS state_hash
FROM (
    SELECT coalesce(CAST(nullif(:start, '') AS INTEGER),
                    ((SELECT max(cursor) FROM commits) - 1) / 64 * 64 + 1) AS start
)
LEFT JOIN checkpoints ON checkpoints.cursor = start
LEFT JOIN commits ON commits.cursor = start
WHERE start IS NOT NULL
