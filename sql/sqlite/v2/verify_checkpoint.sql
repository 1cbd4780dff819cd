-- Does the checkpoint at :start hash to its own digest and to that of its commit?
-- Returns a row if it does not, or is missing. Needs sha256(part, ...).
--   :start  the checkpoint's cursor: 1, 65, 129, ...
WITH hashed AS MATERIALIZED (
    SELECT
        checkpoints.cursor IS NOT NULL AS is_present,
        iif(typeof(projection) = 'text', sha256(CAST(projection AS BLOB))) AS actual,
        projection_digest,
        (SELECT state_digest FROM commits WHERE cursor = :start) AS state_digest
    FROM (SELECT 1) LEFT JOIN checkpoints ON checkpoints.cursor = :start
)
SELECT
    :start AS cursor,
    iif(is_present, 'checkpoint_digest_mismatch', 'checkpoint_missing') AS fault,
    -- Two of the three agree, so the third is the damaged one.
    CASE
        WHEN NOT is_present THEN 'checkpoints'
        WHEN actual = state_digest THEN 'checkpoints.projection_digest'
        WHEN actual = projection_digest THEN 'commits.state_digest'
        ELSE 'checkpoints.projection'
    END AS place
FROM hashed
WHERE (actual = projection_digest AND actual = state_digest) IS NOT TRUE;
