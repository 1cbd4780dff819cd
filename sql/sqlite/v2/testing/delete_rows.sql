-- Lose rows. A template: {table} is a name from schema.sql.
-- Returns the ids of those that were there.
--   :first  the first cursor, or 1 in head and metadata
--   :last   the last
DELETE FROM "{table}" WHERE rowid BETWEEN :first AND :last RETURNING rowid;
