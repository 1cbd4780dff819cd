-- Damage one cell. A template: {table} and {column} are names from schema.sql.
-- Returns the row's id if it was there.
--   :row      the cursor, or 1 in head and metadata
--   :value    what to store
--   :as_text  true to store a blob's bytes as text, valid UTF-8 or not
UPDATE "{table}" SET "{column}" = iif(:as_text, CAST(:value AS TEXT), :value)
WHERE rowid = :row
RETURNING rowid;
