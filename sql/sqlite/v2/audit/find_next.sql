-- Where does a gap in the history end?
-- Returns one value: the first stored cursor after :cursor, or NULL.
--   :cursor  a commit that is missing
SELECT min(cursor) AS cursor FROM commits WHERE cursor > :cursor;
