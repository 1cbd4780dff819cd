-- Waits behind the Goal's other writers, so that none of them loses its compare-and-swap.
-- Only fairness depends on this lock. The server ends a session that stalls while it holds it.
--   :tenant_id, :goal_id  the Goal
--   :patience             how long the session may then be silent, such as '5000ms'
SELECT set_config('idle_session_timeout', :patience, false)
FROM pg_advisory_lock(hashtextextended(concat('loopx_sqlite/', CAST(:tenant_id AS text), '/',
                                              CAST(:goal_id AS text)), 0));
