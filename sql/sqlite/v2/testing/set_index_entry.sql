-- Make the index lose a commit's entry, or point it elsewhere. Run unguard.sql first.
-- Returns the entry's cursor if it was there.
--   :cursor     the commit
--   :points_to  NULL to lose the entry, or the cursor that it names instead
INSERT INTO operation_index
SELECT operation_id, :points_to FROM operation_index
WHERE cursor = :cursor AND :points_to IS NOT NULL;

DELETE FROM operation_index WHERE cursor = :cursor RETURNING cursor;
