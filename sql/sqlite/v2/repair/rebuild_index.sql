-- Build the indexes of `commits` again from its rows.
-- Returns nothing. Runs on a copy, which is audited before it replaces the store.
REINDEX commits;
