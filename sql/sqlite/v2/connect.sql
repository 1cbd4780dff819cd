-- The settings of every connection. Returns nothing of use, and changes nothing in the file.
PRAGMA synchronous = FULL;  -- A commit is on disk before it is acknowledged.
PRAGMA fullfsync = ON;  -- Without this, macOS leaves it in the drive's cache.
PRAGMA foreign_keys = ON;
PRAGMA cell_size_check = ON;
PRAGMA temp_store = MEMORY;  -- A proof must not need disk space.
PRAGMA journal_size_limit = 8388608;  -- A WAL that grew behind a long reader shrinks again.
