-- Waits behind the Goal's other writers, so that none of them loses its compare-and-swap.
-- Returns the lock's key, and the server's time once the wait is over, in seconds since 1970.
-- Only fairness depends on this lock. The server ends a session that stalls while it holds it.
--   :tenant_id, :goal_id  the Goal
--   :patience             how long the session may then stall, such as '5000ms'
SELECT turn_key,
       CAST(extract(epoch FROM clock_timestamp()) AS double precision),
       set_config('idle_session_timeout', :patience, false),  -- It sends nothing.
       set_config('tcp_user_timeout', :patience, false)       -- It stops reading a long answer.
FROM hashtextextended(concat('loopx_sqlite/', CAST(:tenant_id AS text), '/',
                             CAST(:goal_id AS text)), 0) AS turn_key,
     pg_advisory_lock(turn_key);
