-- How far does the history go, and how large is a state?
-- Returns one row. Proves nothing: it only sizes the steps of a proof.
--   :start  a checkpoint's cursor: 1, 65, 129, ...
SELECT
    coalesce((SELECT max(cursor) FROM commits), 0) AS newest,
    max(coalesce((SELECT octet_length(projection) FROM checkpoints WHERE cursor = :start), 0),
        coalesce((SELECT octet_length(projection) FROM checkpoints WHERE cursor = :start + 64),
                 (SELECT octet_length(projection) FROM head), 0)) AS state_bytes;
