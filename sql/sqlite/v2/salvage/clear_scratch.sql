-- Empty the commits of salvage/create_scratch.sql, for the next few.
-- Returns nothing.
DELETE FROM commits;
