-- What do the stored documents say, as tables? Five TEMP views, so nothing is added to the store.
-- Returns nothing. The views prove nothing, and pass over a cell that is not valid JSON.

-- The lease records of the head. One that has expired still has the status 'active'.
CREATE TEMP VIEW leases AS
SELECT
    record ->> 'todo_id' AS todo_id,
    record ->> 'owner' AS owner,
    record ->> 'status' AS status,
    record ->> 'status' = 'active' AND julianday(record ->> 'expires_at') > julianday('now') AS is_live,
    record ->> 'version' AS version,
    record ->> 'lease_epoch' AS lease_epoch,
    record ->> 'idempotency_key' AS idempotency_key,
    record ->> 'acquired_at' AS acquired_at,
    record ->> 'updated_at' AS updated_at,
    record ->> 'expires_at' AS expires_at,
    record -> 'write_scopes' AS write_scopes,
    record
FROM (
    SELECT item.value AS record
    FROM head, json_each(iif(json_valid(projection), projection, NULL), '$.leases') AS item
    WHERE item.type = 'object'
);

-- The Todos of the head, archived ones too.
CREATE TEMP VIEW todos AS
SELECT
    record ->> 'todo_id' AS todo_id,
    record ->> 'status' AS status,
    record ->> 'priority' AS priority,
    record ->> 'role' AS role,
    record ->> 'claimed_by' AS claimed_by,
    record ->> 'archive_state' AS archive_state,
    record ->> 'updated_at' AS updated_at,
    record ->> 'text' AS text,
    record
FROM (
    SELECT item.value AS record
    FROM head, json_each(iif(json_valid(projection), projection, NULL), '$.todos') AS item
    WHERE item.type = 'object'
);

-- Every event of every commit.
CREATE TEMP VIEW events AS
SELECT
    cursor,
    item.key AS position,
    operation_id,
    item.value ->> 'schema_version' AS schema_version,
    item.value -> 'targets' AS targets,
    item.value AS event
FROM commits, json_each(iif(json_valid(commits.events), commits.events, NULL)) AS item
WHERE item.type = 'object';

-- Every receipt of every commit.
CREATE TEMP VIEW receipts AS
SELECT
    cursor,
    item.key AS position,
    operation_id,
    item.value ->> 'schema_version' AS schema_version,
    item.value ->> 'request_sha256' AS request_sha256,
    item.value -> 'result' AS result,
    item.value AS receipt
FROM commits, json_each(iif(json_valid(commits.receipts), commits.receipts, NULL)) AS item
WHERE item.type = 'object';

-- A row for each lease that a commit's event names, with the lease as its receipt gives it.
-- Its columns are NULL where the receipt has no lease, as when LoopX blocks a leased Todo.
CREATE TEMP VIEW lease_history AS
SELECT
    cursor,
    iif(is_ended, 'expire', coalesce(command, replace(replace(kind, 'lease-', ''), 'todo-', '')))
        AS action,
    todo_id,
    lease ->> 'owner' AS owner,
    lease ->> 'status' AS status,
    lease ->> 'version' AS version,
    lease ->> 'lease_epoch' AS lease_epoch,
    coalesce(lease ->> 'updated_at', completed_at) AS at,
    iif(lease ->> 'status' = 'active', lease ->> 'expires_at', NULL) AS expires_at,
    operation_id
FROM (
    SELECT
        events.cursor,
        events.operation_id,
        substr(events.operation_id, 1, instr(events.operation_id || ':', ':') - 1) AS kind,
        substr(target.atom, length('lease:') + 1) AS todo_id,
        receipt ->> 'command' AS command,
        result ->> 'completed_at' AS completed_at,
        ended.value IS NOT NULL AS is_ended,
        coalesce(ended.value, result -> '$.terminal_decision.next_lease', result -> 'lease',
                 receipt -> 'lease') AS lease
    FROM events
    CROSS JOIN json_each(events.targets) AS target
    LEFT JOIN (
        SELECT cursor,
               iif(json_valid(receipts), receipts -> '$[0]', NULL) AS receipt,
               iif(json_valid(receipts), receipts -> '$[0].result', NULL) AS result
        FROM commits
    ) AS answer ON answer.cursor = events.cursor
    -- An acquire also ends the expired leases whose scopes it takes.
    LEFT JOIN json_each(result, '$.leases_ended') AS ended
        ON 'lease:' || (iif(ended.type = 'object', ended.value, NULL) ->> 'todo_id') = target.atom
    WHERE target.atom GLOB 'lease:*'
);
