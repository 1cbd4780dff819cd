-- Remove a row from outside the history, whose commit is safe in its own place.
-- Returns nothing. Runs on a copy, which is audited before it replaces the store.
--   :cursor  the stray row
DELETE FROM commits WHERE cursor = :cursor;
