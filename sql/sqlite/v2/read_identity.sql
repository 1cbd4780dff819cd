-- Which store is this, and whose?
-- Returns one row. Run check_identity.sql first.
SELECT store_identity, goal_id FROM metadata;
