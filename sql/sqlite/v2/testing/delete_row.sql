-- Lose a row. A template: {table} is a name from schema.sql.
-- Returns the row's id if it was there.
--   :row  the cursor, or 1 in head and metadata
DELETE FROM "{table}" WHERE rowid = :row RETURNING rowid;
