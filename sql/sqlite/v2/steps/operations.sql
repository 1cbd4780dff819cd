-- What does each commit's delta say to do, and is it well formed?
-- Returns a row per operation, which here is one change within a delta, and not the request that
-- an operation_id names. A delta is {"schema_version": ..., "operations": [...]}, with no other
-- field, and each operation has exactly the fields of one of these:
--   {"op": "set",    "path": [key, ...], "value": any}
--   {"op": "remove", "path": [key, ...]}
--   {"op": "splice", "path": [key, ...], "index": n, "remove": n, "insert": [item, ...]}
-- No digest covers a delta's own text, so this is the only check of its shape.
--
-- Example: SELECT * FROM operations
--   cursor | position | kind   | member | key    | path       | at   | removed | value | is_valid
--   1      | 0        | set    | goal   | goal   | $."goal"   | NULL | NULL    | "g"   | 1
--   1      | 1        | set    | leases | leases | $."leases" | NULL | NULL    | ["a"] | 1
--   2      | 0        | splice | leases | leases | $."leases" | 0    | 1       | ["b"] | 1
--   3      | 0        | splice | leases | leases | $."leases" | 1    | 0       | ["c"] | 1
--   3      | 1        | set    | note   | note   | $."note"   | NULL | NULL    | "hi"  | 1
WITH
deltas AS (
    SELECT
        cursor,
        CASE WHEN json_valid(delta)
            AND json_remove(delta, '$.operations') = '{"schema_version":"authority_state_delta_v0"}'
            AND json_type(delta, '$.operations') = 'array'
        THEN jsonb_extract(delta, '$.operations')
        ELSE '[null]'  -- A malformed delta counts as one malformed operation.
        END AS list
    FROM commits
    WHERE cursor BETWEEN (SELECT first FROM bounds) AND (SELECT last FROM bounds)
),
listed AS (
    SELECT cursor, item.key AS position, iif(item.type = 'object', item.value) AS op
    FROM deltas, jsonb_each(deltas.list) AS item
)
SELECT
    cursor,
    position,
    op ->> 'op' AS kind,
    op ->> '$.path[0]' AS member,  -- The top-level member of the state that it changes.
    op ->> '$.path[#-1]' AS key,   -- The last key of the path.
    (SELECT '$.' || group_concat(json_quote(atom), '.') FROM json_each(op, '$.path')) AS path,
    op ->> 'index' AS at,
    op ->> 'remove' AS removed,
    -- Stored values move with ->, which keeps their spelling. ->> would turn 1e-7 into 1.0e-07.
    coalesce(op -> 'insert', op -> 'value') AS value,
    (
        json_array_length(op, '$.path') > 0
        AND NOT EXISTS (SELECT 1 FROM json_each(op, '$.path') WHERE type <> 'text')
        AND CASE op ->> 'op'
            WHEN 'set' THEN
                json_remove(op, '$.op', '$.path', '$.value') = '{}'
                AND json_type(op, '$.value') IS NOT NULL
            WHEN 'remove' THEN
                json_remove(op, '$.op', '$.path') = '{}'
            WHEN 'splice' THEN
                json_remove(op, '$.op', '$.path', '$.index', '$.remove', '$.insert') = '{}'
                AND json_type(op, '$.index') = 'integer' AND op ->> 'index' >= 0
                AND json_type(op, '$.remove') = 'integer' AND op ->> 'remove' >= 0
                AND json_type(op, '$.insert') = 'array'
        END
    ) IS TRUE AS is_valid
FROM listed
