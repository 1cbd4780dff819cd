-- Which version of the format is this file in?
-- Returns one value, which must be 2 before any other file is run.
PRAGMA user_version;
