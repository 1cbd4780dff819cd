-- Remove a checkpoint from where none belongs.
-- Returns nothing. Runs on a copy, which is audited before it replaces the store.
--   :cursor  the stray row
DELETE FROM checkpoints WHERE cursor = :cursor;
