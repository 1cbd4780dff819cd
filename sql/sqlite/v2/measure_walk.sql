-- About how many bytes would verify_window.sql keep, to walk from :start to :cursor in one run?
-- Returns one value, or no row if the deltas are too large to be worth parsing twice. Proves
-- nothing: it only sizes the steps of a proof. The walk keeps a text of each member for each commit
-- that edits it, and a member grows by no more than the deltas.
--   :start   where the walk begins
--   :cursor  its last commit
--   :known   NULL; or the state at :start, if no checkpoint holds it
WITH
growth AS MATERIALIZED (
    SELECT total(octet_length(delta)) AS bytes
    FROM commits WHERE cursor > :start AND cursor <= :cursor
),
edited AS (
    SELECT iif(op.type = 'object', op.value) ->> '$.path[0]' AS member,
           count(DISTINCT cursor) AS versions
    FROM commits CROSS JOIN jsonb_each(iif(json_valid(delta), delta), '$.operations') AS op
    WHERE cursor > :start AND cursor <= :cursor
    GROUP BY member
),
sizes AS MATERIALIZED (
    SELECT member.key AS member, octet_length(member.value) AS bytes
    FROM (SELECT coalesce(CAST(:known AS TEXT), projection) AS state
          FROM (SELECT 1) LEFT JOIN checkpoints ON cursor = :start)
    CROSS JOIN jsonb_each(iif(json_valid(state), jsonb(state))) AS member
)
SELECT (SELECT total(versions * (coalesce(sizes.bytes, 0) + growth.bytes))
        FROM edited LEFT JOIN sizes USING (member)) AS bytes
FROM growth
WHERE growth.bytes <= 262144;
