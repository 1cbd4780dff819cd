-- The swap of compare-and-swap: make the commit at :cursor the head.
-- Returns nothing. An update in place, so SQLite writes only the pages whose bytes changed.
--   :cursor        the newest commit
--   :projection    its projection, as canonical JSON
--   :state_digest  of that projection
INSERT INTO head (singleton, cursor, projection, state_digest)
VALUES (1, :cursor, CAST(:projection AS TEXT), :state_digest)
ON CONFLICT (singleton) DO UPDATE
SET cursor = excluded.cursor, projection = excluded.projection, state_digest = excluded.state_digest;
