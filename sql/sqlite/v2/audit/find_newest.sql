-- Which is the newest row of `commits` that belongs to the history?
-- Returns its cursor, or no row. A row belongs if the head names it or it follows another; one
-- that follows the head's own commit must also link to it. Whatever lies above is a stray.
--   :head  the cursor that the head names, or NULL
SELECT cursor
FROM commits AS own
WHERE +cursor IN (1, :head) AND +cursor > 0  -- The plus keeps this one scan, from the end.
   OR +cursor > 1 AND EXISTS (
        SELECT 1 FROM commits AS parent
        WHERE parent.cursor = own.cursor - 1
          AND (parent.cursor IS NOT :head OR parent.state_digest = own.parent_state_digest))
ORDER BY cursor DESC
LIMIT 1;
