-- The index does not know this operation. Is it in the table all the same?
-- Returns a row per fault, none when the operation is new as far as can be told without an audit.
-- Looks, without the index, where a retry's first attempt would be: in the live window, and in the
-- commit that followed the retry's basis.
--   :operation_id   the operation
--   :start          the live window's checkpoint
--   :after_basis    NULL; or, for a stale basis, the cursor that followed it
--   :commit_digest  NULL; or the request's digest at :after_basis, which finds a damaged id too
SELECT cursor, 'operation_hidden' AS fault, 'commits.operation_id' AS place
FROM commits NOT INDEXED
WHERE cursor >= :start AND operation_id = :operation_id

UNION ALL
SELECT cursor, 'operation_hidden', 'commits.operation_id'
FROM commits NOT INDEXED
WHERE cursor = :after_basis AND (operation_id = :operation_id OR commit_digest = :commit_digest);
