-- Make one leaf page the whole of `commits`, and of `checkpoints`, so that its rows are read
-- without the pages above it.
-- Returns nothing. Runs only on a private copy, which is then thrown away.
--   :page  the page's number, from 1
UPDATE sqlite_schema SET rootpage = :page WHERE name IN ('commits', 'checkpoints');

PRAGMA writable_schema = RESET;  -- Read the schema again.
PRAGMA writable_schema = ON;
