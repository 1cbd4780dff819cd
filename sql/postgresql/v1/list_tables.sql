-- Which of our tables exist? None in a database that never held a Goal; one alone is damage.
SELECT tablename
FROM pg_tables
WHERE schemaname = 'loopx_sqlite' AND tablename IN ('stores', 'commits');
