-- Undoes take_turn.sql when no commit has. Harmless in a session that has no turn.
SELECT set_config('idle_session_timeout', NULL, false),
       set_config('tcp_user_timeout', NULL, false),
       CAST(pg_advisory_unlock_all() AS text);
