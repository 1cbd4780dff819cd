-- Makes a new session durable and bounds its waits, whatever the server's defaults are.
--   :lock_wait       the longest wait for another writer, such as '5000ms'
--   :statement_wait  the longest statement, and the longest pause inside a transaction
SELECT set_config('lock_timeout', :lock_wait, false),
       set_config('statement_timeout', :statement_wait, false),
       set_config('idle_in_transaction_session_timeout', :statement_wait, false),
       -- A writer that waited for the head must see it moved, not fail to serialize.
       set_config('default_transaction_isolation', 'read committed', false),
       -- Any other setting flushes at least locally, and may be stronger than 'on'.
       set_config('synchronous_commit',
                  replace(current_setting('synchronous_commit'), 'off', 'on'), false);
