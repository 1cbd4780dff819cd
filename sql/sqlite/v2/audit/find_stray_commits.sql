-- Which rows of `commits` lie outside the history?
-- Returns their cursors. `is_copy` is true if a commit of the history has the same digest.
--   :newest  the cursor at which the history ends
SELECT
    cursor,
    commit_digest IN (SELECT commit_digest FROM commits WHERE cursor BETWEEN 1 AND :newest)
        AS is_copy
FROM commits
WHERE cursor < 1 OR cursor > :newest;
