-- Is this a version 2 store, of the Goal and with the identity that the caller expects?
-- Returns a row per fault, none when it is.
--   :goal_id   the Goal, or blank for any
--   :identity  the identity that the Goal's selector names, or blank for any
SELECT NULL AS cursor, fault, place
FROM (
    SELECT iif(EXISTS (SELECT 1 FROM metadata), 'stray_row', 'metadata_missing') AS fault,
           'metadata' AS place
    WHERE (SELECT count(*) = 1 AND min(singleton) IS 1 FROM metadata) IS NOT TRUE
    UNION ALL
    SELECT 'other_format', 'metadata.schema_version'
    FROM metadata WHERE schema_version IS NOT 'loopx_sqlite_authority_store_v2'
    UNION ALL
    SELECT 'other_goal', 'metadata.goal_id'
    FROM metadata WHERE typeof(goal_id) <> 'text' OR goal_id <> nullif(:goal_id, '')
    UNION ALL
    SELECT 'identity_malformed', 'metadata.store_identity'
    FROM metadata
    WHERE typeof(store_identity) <> 'text'
       OR length(CAST(store_identity AS BLOB)) <> 39
       OR length(store_identity) <> 39
       OR store_identity NOT GLOB 'sqlite:*'
       OR substr(store_identity, 8) GLOB '*[^0-9a-f]*'
    UNION ALL
    SELECT 'other_identity', 'metadata.store_identity'
    FROM metadata WHERE store_identity <> nullif(:identity, '')
);
