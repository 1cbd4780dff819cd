-- Undoes take_turn.sql. Harmless in a session that has no turn.
SELECT set_config('idle_session_timeout', NULL, false), CAST(pg_advisory_unlock_all() AS text);
