-- How is the database file laid out?
-- Returns one row, from the file's header.
SELECT page_size, page_count, freelist_count AS free_pages, journal_mode,
       sqlite_version() AS sqlite_version
FROM pragma_page_size, pragma_page_count, pragma_freelist_count, pragma_journal_mode;
