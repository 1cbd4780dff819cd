-- After move_root.sql, which commits does that page seem to hold?
-- Returns their cursors. Proves nothing. A row of another table has too few columns to pass.
SELECT cursor FROM commits NOT INDEXED WHERE typeof(delta) = 'text' OR typeof(receipts) = 'text';
