-- Do the deltas after :start rebuild states that reproduce every digest up to :cursor?
-- Returns a row per fault, none when sound. Needs sha256(part, ...). A bad delta also spoils the
-- states after it, so the lowest cursor is the one to look at.
-- Leaves missing rows and links to check_window.sql, and the checkpoint's own text to
-- verify_checkpoint.sql. Run those first.
--   :start        a checkpoint (1, 65, 129, ...) or the cursor of :known; blank for that of :cursor
--   :cursor       the last commit to prove; blank for the last of the window
--   :known        NULL; or the state at :start, if that commit is proved already ('{}' at 0)
--   :states_from  NULL; or a cursor from which sound commits come back too, with their states
--
-- Why no rows is a proof: each commit stores two digests that cover its whole state, and `digests`
-- recomputes both from the text that `states` hands it. So the steps from `edits` to `states` need
-- not be trusted. A mistake in them can fail a sound commit, but a wrong state would not hash to
-- the stored digests, and a commit that they drop is reported as `commit_unproved`.
--
-- The examples in steps/ are of this history, with :start = 1 and :cursor = 3:
--   cursor | state
--   1      | {"goal":"g","leases":["a"]}
--   2      | {"goal":"g","leases":["b"]}
--   3      | {"goal":"g","leases":["b","c"],"note":"hi"}
WITH RECURSIVE
-- MATERIALIZED: work a step out once and keep its rows. The others pass on one row at a time.
bounds     AS MATERIALIZED (#include steps/bounds.sql),      -- which commits to prove
operations AS MATERIALIZED (#include steps/operations.sql),  -- their deltas, taken apart
edits      AS MATERIALIZED (#include steps/edits.sql),       -- those, in order for each member
members    AS              (#include steps/members.sql),     -- the state at :start, taken apart
walk       AS              (#include steps/walk.sql),        -- each member after each edit
versions   AS MATERIALIZED (#include steps/versions.sql),    -- as text, where a commit left it
states     AS              (#include steps/states.sql),      -- joined into each commit's state
digests    AS MATERIALIZED (#include steps/digests.sql),     -- hashed, beside the stored digests

verdicts AS (
    SELECT
        cursor,
        state,
        CASE
            WHEN digests.cursor IS NULL THEN 'commit_unproved'
            WHEN cursor IN (SELECT cursor FROM operations WHERE NOT is_valid)
                THEN 'delta_malformed'
            WHEN NOT has_state THEN 'delta_does_not_apply'
            WHEN state_hash IS NOT digests.state_digest THEN 'state_digest_mismatch'
            WHEN commit_hash IS NOT digests.commit_digest THEN 'commit_digest_mismatch'
        END AS fault,
        commit_hash IS digests.commit_digest AS commit_digest_holds
    FROM digests  -- Named just once, or SQLite would keep every state in memory.
    RIGHT JOIN commits USING (cursor)  -- So every stored commit in the bounds gets a verdict.
    WHERE commits.cursor BETWEEN (SELECT first FROM bounds) AND (SELECT last FROM bounds)
)
SELECT
    cursor,
    fault,
    CASE
        WHEN fault IN ('commit_unproved', 'commit_digest_mismatch') THEN 'commits'
        -- The commit digest covers the state too, so if it holds, the delta is sound.
        WHEN fault = 'state_digest_mismatch' AND commit_digest_holds THEN 'commits.state_digest'
        WHEN fault IS NOT NULL THEN 'commits.delta'
    END AS place,
    state
FROM verdicts
WHERE fault IS NOT NULL OR state IS NOT NULL

UNION ALL  -- A range that ends where there is no commit must not pass.
SELECT last, 'commit_unproved', 'commits', NULL
FROM bounds WHERE first <= last AND last NOT IN (SELECT cursor FROM commits)

UNION ALL  -- Bounds that make no sense must not look like a sound window.
SELECT NULL, 'invalid_range', 'parameters', NULL FROM bounds WHERE last < max(start, 1);
