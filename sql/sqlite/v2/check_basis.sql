-- The compare of compare-and-swap: was this request decided on the state that is current?
-- Returns a row if it was not, naming the head's cursor. An empty store's revision is NULL.
--   :expected_revision  the revision that the caller read, or NULL for a first commit
SELECT head.cursor, 'provider_revision_mismatch' AS conflict
-- No ON, as each has one row at most. With no head, its cursor and so the revision are NULL.
FROM metadata LEFT JOIN head
WHERE nullif(:expected_revision, '') IS NOT metadata.store_identity || ':' || head.cursor;
