-- Does the checkpoint at :start hash to its own digest and to that of its commit?
-- Returns a row if it does not, or is missing. Needs sha256(part, ...).
--   :start  the checkpoint's cursor: 1, 65, 129, ...; blank for the newest
WITH
checkpoint_digests AS MATERIALIZED (#include steps/checkpoint_digests.sql)

SELECT
    cursor,
    iif(is_present, 'checkpoint_digest_mismatch', 'checkpoint_missing') AS fault,
    -- Two of the three agree, so the third is the damaged one.
    CASE
        WHEN NOT is_present THEN 'checkpoints'
        WHEN state_hash = state_digest THEN 'checkpoints.projection_digest'
        WHEN state_hash = projection_digest THEN 'commits.state_digest'
        ELSE 'checkpoints.projection'
    END AS place
FROM checkpoint_digests
WHERE (state_hash = projection_digest AND state_hash = state_digest) IS NOT TRUE;
