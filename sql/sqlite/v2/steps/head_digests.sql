-- What do the newest commit's digests come to, when recomputed from the head's projection?
-- Returns one row, with each stored `_digest` beside the `_hash` computed here. None if empty.
--
-- Example: SELECT * FROM head_digests
--   cursor | state_digest | state_hash | commit_digest | commit_hash
--   3      | 804804...    | 804804...  | e37f0d...     | e37f0d...
SELECT
    cursor,
    head.state_digest,
    sha256(state) AS state_hash,
    commit_digest,
    (#include formulas/commit_digest.sql) AS commit_hash
FROM (SELECT cursor, state_digest, CAST(projection AS BLOB) AS state FROM head) AS head
CROSS JOIN commits USING (cursor)  -- CROSS: read `head` first, and look up its one commit.
