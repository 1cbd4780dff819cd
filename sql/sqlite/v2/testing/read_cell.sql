-- The bytes of one cell. A template: {table} and {column} are names from schema.sql.
-- Returns one row, or none.
--   :row  the cursor, or 1 in head and metadata
SELECT CAST("{column}" AS BLOB) FROM "{table}" WHERE rowid = :row;
