-- Make the append durable. Returns nothing. If this fails, the outcome is unknown: frames that
-- reached the WAL can still come back in recovery.
COMMIT;
