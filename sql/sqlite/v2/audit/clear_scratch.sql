-- Empty the commits of create_scratch.sql, for the next few.
-- Returns nothing.
DELETE FROM commits;
