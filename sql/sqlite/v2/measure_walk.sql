-- About how many bytes would verify_window.sql keep, to walk from :start to :cursor in one run?
-- Returns one value. Proves nothing: it only sizes the steps of a proof. The walk keeps a text of
-- each member for each commit that edits it, and a member grows by no more than the deltas.
--   :start   where the walk begins
--   :cursor  its last commit
WITH deltas AS (
    -- A large delta is not worth parsing twice. It counts as an edit of the whole state.
    SELECT cursor, CASE WHEN octet_length(delta) <= 65536 AND json_valid(delta) THEN delta
                        ELSE '{"operations":[null]}' END AS delta
    FROM commits WHERE cursor > :start AND cursor <= :cursor
),
edited AS (
    SELECT iif(op.type = 'object', op.value) ->> '$.path[0]' AS member,
           count(DISTINCT deltas.cursor) AS versions
    FROM deltas CROSS JOIN jsonb_each(deltas.delta, '$.operations') AS op
    GROUP BY member
),
sizes AS MATERIALIZED (
    SELECT member.key AS member, octet_length(member.value) AS bytes
    FROM checkpoints
    CROSS JOIN jsonb_each(iif(json_valid(projection), jsonb(projection))) AS member
    WHERE checkpoints.cursor = (max(:start, 1) - 1) / 64 * 64 + 1
)
SELECT total(versions * (iif(member IS NULL, (SELECT total(bytes) FROM sizes), coalesce(bytes, 0)) + (
    SELECT total(octet_length(delta)) FROM commits
    WHERE cursor > (max(:start, 1) - 1) / 64 * 64 + 1 AND cursor <= :cursor
))) AS bytes
FROM edited LEFT JOIN sizes USING (member);
