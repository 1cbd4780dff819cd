-- What do each commit's digests come to, when recomputed from the state that was rebuilt for it?
-- Returns a row per commit to prove, with each stored `_digest` beside the `_hash` computed here.
-- States are large, so only those from :states_from on are passed on.
--
-- Example: SELECT * FROM digests
--   cursor | state_digest | state_hash | commit_digest | commit_hash | has_state | state
--   1      | 0b8898...    | 0b8898...  | 5b3d59...     | 5b3d59...   | 1         | NULL
--   2      | 0ee8d7...    | 0ee8d7...  | 68c18a...     | 68c18a...   | 1         | NULL
--   3      | 804804...    | 804804...  | e37f0d...     | e37f0d...   | 1         | NULL
SELECT
    cursor,
    state_digest,
    sha256(state) AS state_hash,
    commit_digest,
    (#include formulas/commit_digest.sql) AS commit_hash,
    state IS NOT NULL AS has_state,
    iif(cursor >= CAST(nullif(:states_from, '') AS INTEGER), state) AS state
FROM states
CROSS JOIN commits USING (cursor)  -- CROSS fixes the order: hash each state as it is made.
