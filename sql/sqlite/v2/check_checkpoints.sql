-- Is every checkpoint at a cursor where one belongs: 1, 65, 129, ... up to the newest commit?
-- Returns a row per fault, none when sound. verify_checkpoint.sql reports one that is missing.
--   :newest  NULL; or where the history ends, if the last row of `commits` is lost or a stray
SELECT cursor, 'stray_row' AS fault, 'checkpoints' AS place
FROM checkpoints
WHERE cursor % 64 <> 1
   OR cursor > coalesce(CAST(nullif(:newest, '') AS INTEGER), (SELECT max(cursor) FROM commits), 0);
