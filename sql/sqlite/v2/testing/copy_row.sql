-- Add a stray row, modelled on the last one. A template: {table} is a name from schema.sql, and
-- {columns} lists its columns after the first. An operation_id is taken from :operation_id.
-- Returns the new row's id.
--   :row           that id
--   :operation_id  for a commit, its operation
INSERT INTO "{table}" SELECT :row, {columns} FROM "{table}" ORDER BY rowid DESC LIMIT 1
RETURNING rowid;
