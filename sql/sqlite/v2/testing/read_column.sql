-- One column exactly as stored. A template: {table} and {column} are names from schema.sql.
-- Returns each row's id, storage class and bytes.
SELECT rowid, typeof("{column}"), CAST("{column}" AS BLOB) FROM "{table}" NOT INDEXED;
