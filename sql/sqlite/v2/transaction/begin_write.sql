-- Start a commit or a replay. Returns nothing. The write lock is taken now, before any proof, so
-- that nothing can change between the checks and the append.
BEGIN IMMEDIATE;
