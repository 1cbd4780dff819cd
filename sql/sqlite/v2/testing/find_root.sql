-- At which page does a table or an index begin?
-- Returns one value; pages count from 1.
--   :name  the table or index
SELECT rootpage FROM sqlite_schema WHERE name = :name;
