-- Do the deltas after :start rebuild states that reproduce every digest up to :cursor?
-- Returns a row per fault, none when sound. Needs sha256(part, ...). A bad delta also spoils the
-- states after it, so the lowest cursor is the one to look at.
-- Leaves missing rows and links to check_window.sql, and the checkpoint's own text to
-- verify_checkpoint.sql. Run those first.
--   :start        where the walk begins: a checkpoint (1, 65, 129, ...), or the cursor of :known
--   :cursor       the last commit to prove
--   :known        NULL; or the state at :start, if that commit is proved already ('{}' at 0)
--   :states_from  NULL; or a cursor from which sound commits come back too, with their states
--
-- A commit changes a small part of a large state. So each top-level member is replayed on its own
-- and rendered only when it changes; the state at a commit is its members' texts, joined.
--
-- Three things keep the text canonical, byte for byte:
--   * Values move with ->, never with ->>, which would re-spell numbers and strings.
--   * Keys sort by "rank": array indexes ("0" to "4294967294") as numbers, before all text.
--   * Where JSON functions cannot edit in place, a marker such as "\/" is put there and the text
--     is cut at it. Canonical JSON never escapes a slash, so no stored value looks like one.
WITH RECURSIVE

-- 1. Each commit's operations. A malformed delta counts as one malformed operation.
deltas AS (
    SELECT
        cursor,
        coalesce(CASE WHEN json_valid(delta) THEN
            CASE WHEN json_remove(delta, '$.operations')
                        = '{"schema_version":"authority_state_delta_v0"}'
                  AND json_type(delta, '$.operations') = 'array'
                THEN jsonb_extract(delta, '$.operations') END
        END, '[null]') AS operations
    FROM commits
    WHERE cursor BETWEEN :start + (:known IS NOT NULL) AND :cursor
),

-- 2. One row per operation, taken apart.
fields AS (
    SELECT
        cursor,
        position,
        op ->> '$.op' AS kind,
        op ->> '$.path[0]' AS member,
        op ->> '$.path[#-1]' AS key,
        -- ["a", "b"] becomes $."a"."b". NULL unless it is a list of one or more strings.
        (SELECT '$.' || group_concat(json_quote(segment.atom), '.')
         FROM json_each(op, '$.path') AS segment
         HAVING min(segment.type = 'text' AND typeof(segment.key) = 'integer')) AS path,
        op ->> '$.index' AS at,
        op ->> '$.remove' AS removed,
        json_array_length(op, '$.insert') AS inserted,
        CAST(coalesce(op -> '$.insert', op -> '$.value') AS BLOB) AS payload,
        CASE op ->> '$.op'
            WHEN 'splice' THEN
                json_remove(op, '$.op', '$.path', '$.index', '$.remove', '$.insert') = '{}'
                AND json_type(op, '$.insert') = 'array'
                AND json_type(op, '$.index') = 'integer' AND op ->> '$.index' >= 0
                AND json_type(op, '$.remove') = 'integer' AND op ->> '$.remove' >= 0
            WHEN 'set' THEN
                json_remove(op, '$.op', '$.path', '$.value') = '{}'
                AND json_type(op, '$.value') IS NOT NULL
            WHEN 'remove' THEN
                json_remove(op, '$.op', '$.path') = '{}'
        END AS has_its_fields
    FROM (
        SELECT deltas.cursor, item.key AS position, iif(item.type = 'object', item.value) AS op
        FROM deltas CROSS JOIN jsonb_each(deltas.operations) AS item
        LIMIT -1 OFFSET 0  -- Here and below: compute a row once, not once per use of a column.
    )
    LIMIT -1 OFFSET 0
),

operations AS MATERIALIZED (
    SELECT
        cursor, position, kind, key, path, at, removed, inserted,
        has_its_fields IS NOT TRUE OR path IS NULL AS is_malformed,
        iif(printf('%d', member) = member AND member + 0 BETWEEN 0 AND 4294967294,
            member + 0, member) AS rank,
        -- What a set stores; or what a splice inserts, without the brackets.
        CAST(iif(kind = 'splice', substr(payload, 2, length(payload) - 2), payload) AS TEXT) AS value
    FROM fields
),

-- 3. The operations to apply. The state at :start has had its own already.
edits AS (
    SELECT * FROM operations WHERE cursor > :start AND NOT is_malformed
),

-- 4. The state at :start, as its members up to the last that is edited, and the text after them.
origin AS NOT MATERIALIZED (
    SELECT CAST(coalesce(:known, checkpoints.projection) AS BLOB) AS state
    FROM (SELECT 1) LEFT JOIN checkpoints ON checkpoints.cursor = :start
),

members AS MATERIALIZED (
    SELECT rank, CAST(concat('{', json_quote(key), ':', CASE
        WHEN type IN ('array', 'object') THEN value
        WHEN type = 'integer' AND typeof(value) = 'integer' THEN value
        WHEN type IN ('true', 'false', 'null') THEN type
        WHEN type = 'text' AND NOT instr(CAST(value AS BLOB), x'ED') THEN json_quote(value)
        -- Exact for any number and for lone surrogates (bytes ED ...), but a search each time.
        ELSE json -> fullkey
    END, '}') AS BLOB) AS object
    FROM (
        SELECT member.*, member.json,
               iif(printf('%d', key) = key AND key + 0 BETWEEN 0 AND 4294967294,
                   key + 0, key) AS rank
        FROM origin CROSS JOIN json_each(CAST(origin.state AS TEXT)) AS member
    )
    WHERE rank <= (SELECT max(rank) FROM edits)
),

untouched AS MATERIALIZED (
    -- From the first member past those to the closing brace. Empty if they were the last.
    SELECT substr(state, 2 + (SELECT coalesce(sum(length(object) - 1), 0) FROM members)) AS rest
    FROM origin
),

-- 5. One numbered list: member after member, each with its start and then its edits in order.
--    `until` is the cursor at which the next step replaces this one's result.
steps AS (
    SELECT
        rank, cursor, kind, key, path, at, removed, inserted, value,
        row_number() OVER in_order AS step,
        lead(iif(kind = 'start', :cursor + 1, cursor), 1, :cursor + 1) OVER in_order AS until
    FROM (
        SELECT rank, cursor, position, kind, key, path, at, removed, inserted, value FROM edits
        UNION ALL
        SELECT rank, :start, 0, 'start', NULL, NULL, NULL, NULL, NULL, NULL
        FROM (SELECT rank FROM members UNION SELECT rank FROM edits)
    )
    WINDOW in_order AS (ORDER BY rank, cursor, position)
),

-- 6. The walk. `state` is an object that holds one member, or none. It turns NULL when an edit
--    does not apply: SQLite by itself would create a missing parent or ignore a bad index.
walk (step, since, until, state) AS (
    SELECT 0, 0, 0, NULL
    UNION ALL
    SELECT edit.step, edit.cursor, edit.until, CASE
        WHEN edit.kind = 'start' THEN
            coalesce((SELECT CAST(object AS TEXT) FROM members WHERE rank = edit.rank), '{}')

        WHEN edit.kind = 'splice' THEN CASE
            -- What is not an array has no items, so only an empty range needs the second test.
            WHEN edit.at + edit.removed > coalesce(json_array_length(walk.state, edit.path), 0)
              OR edit.at + edit.removed = 0 AND json_type(walk.state, edit.path) IS NOT 'array'
                THEN NULL
            WHEN edit.inserted = 1 AND edit.removed = 1 THEN
                jsonb_replace(walk.state, concat(edit.path, '[', edit.at, ']'), jsonb(edit.value))
            WHEN edit.inserted = 1 AND edit.removed = 0 THEN
                jsonb_array_insert(
                    walk.state, concat(edit.path, '[', edit.at, ']'), jsonb(edit.value))
            -- Mark both ends of the range, and put the new items between. With none, a comma goes.
            ELSE (
                SELECT CASE
                    WHEN edit.inserted > 0 THEN concat(before, edit.value, after)
                    WHEN edit.at > 0 THEN concat(rtrim(before, ','), after)
                    ELSE concat(before, ltrim(after, ','))
                    END
                FROM (
                    SELECT substr(marked, 1, instr(marked, CAST('"\/<"' AS BLOB)) - 1) AS before,
                           substr(marked, instr(marked, CAST('"\/>"' AS BLOB)) + 5) AS after
                    FROM (SELECT CAST(json_array_insert(walk.state,
                              concat(edit.path, '[', edit.at + edit.removed, ']'), json('"\/>"'),
                              concat(edit.path, '[', edit.at, ']'), json('"\/<"')) AS BLOB) AS marked
                          LIMIT -1 OFFSET 0)))
            END

        WHEN json_type(walk.state, edit.path) IS NOT NULL THEN CASE edit.kind
            WHEN 'set' THEN jsonb_replace(walk.state, edit.path, jsonb(edit.value))
            WHEN 'remove' THEN jsonb_remove(walk.state, edit.path)
            END

        -- A new key goes before the first sibling that outranks it, or else last.
        WHEN edit.kind = 'set' THEN (
            SELECT CASE
                WHEN json_type(walk.state, inside) IS NOT 'object' THEN NULL
                WHEN next_key IS NULL THEN jsonb_insert(walk.state, edit.path, jsonb(edit.value))
                ELSE jsonb(replace(
                    json_replace(walk.state, inside || '.' || next_key, json('"\/"')),
                    next_key || ':"\/"',
                    concat(json_quote(edit.key), ':', edit.value, ',',
                           next_key, ':', walk.state -> (inside || '.' || next_key))))
                END
            FROM (
                SELECT inside, (
                    SELECT json_quote(key) FROM json_each(walk.state, inside)
                    WHERE iif(printf('%d', key) = key AND key + 0 BETWEEN 0 AND 4294967294,
                              key + 0, key) > new_rank
                ) AS next_key
                FROM (SELECT
                    substr(edit.path, 1, length(edit.path) - length(json_quote(edit.key)) - 1)
                        AS inside,
                    iif(printf('%d', edit.key) = edit.key AND edit.key + 0 BETWEEN 0 AND 4294967294,
                        edit.key + 0, edit.key) AS new_rank)
                LIMIT -1 OFFSET 0))
        END
    FROM walk JOIN steps AS edit ON edit.step = walk.step + 1
),

-- 7. Each member's text, less its first and last byte (the braces), and the cursors for which it
--    holds. Empty while there is no such member, and NULL once an edit has failed.
pieces AS MATERIALIZED (
    SELECT since, until,
           substr(substr(CAST(iif(typeof(state) = 'text', state, json(state)) AS BLOB), 2),
                  -1, -2147483647) AS piece  -- A negative length counts back from the last byte.
    FROM walk WHERE since < until
),

-- 8. The state at each commit is `opening` followed by `rest`. The pieces join in the order in
--    which the walk made them; any other order could only fail a digest, never pass one.
states AS (
    SELECT
        commits.cursor, operation_id, events, receipts, state_digest, commit_digest,
        CAST((SELECT concat('{', group_concat(nullif(piece, x''), ','),
                            CASE (SELECT min(length(rest), 2) FROM untouched)
                                WHEN 0 THEN '}'
                                WHEN 2 THEN iif(total(length(piece)) > 0, ',')
                            END)
              FROM pieces WHERE since <= commits.cursor AND commits.cursor < until
              HAVING max(piece IS NULL) IS NOT TRUE) AS BLOB) AS opening
    FROM commits
    WHERE cursor BETWEEN :start + (:known IS NOT NULL) AND :cursor
    ORDER BY cursor
    LIMIT -1 OFFSET 0
),

-- 9. Both digests of each commit, recomputed.
hashed AS MATERIALIZED (
    SELECT
        cursor, state_digest, commit_digest,
        sha256(
            CAST(concat('{"events":', events, ',"expected_provider_revision":',
                        json_quote(iif(cursor > 1, (SELECT store_identity FROM metadata)
                                                   || ':' || (cursor - 1))),
                        ',"next_projection":') AS BLOB),
            opening, rest,
            CAST(concat(',"operation_id":', json_quote(CAST(operation_id AS TEXT)),
                        ',"receipts":', receipts, '}') AS BLOB)
        ) AS of_commit,
        sha256(opening, rest) AS of_state,
        opening IS NULL AS does_not_apply,
        iif(cursor >= :states_from, opening) AS opening
    FROM states CROSS JOIN untouched
),

-- 10. Each digest against the stored one.
verdicts AS (
    SELECT
        cursor,
        cursor IN (SELECT cursor FROM operations WHERE is_malformed) AS is_malformed,
        does_not_apply,
        of_commit IS commit_digest AS commit_digest_holds,
        of_state IS state_digest AS state_digest_holds,
        opening
    FROM hashed
)

SELECT
    cursor,
    CASE
        WHEN is_malformed THEN 'delta_malformed'
        WHEN does_not_apply THEN 'delta_does_not_apply'
        WHEN NOT state_digest_holds THEN 'state_digest_mismatch'
        WHEN NOT commit_digest_holds THEN 'commit_digest_mismatch'
    END AS fault,
    CASE
        -- The commit digest covers the state too, so if it holds, the delta is sound.
        WHEN is_malformed OR does_not_apply OR NOT (state_digest_holds OR commit_digest_holds)
            THEN 'commits.delta'
        WHEN NOT state_digest_holds THEN 'commits.state_digest'
        WHEN NOT commit_digest_holds THEN 'commits'
    END AS place,
    CAST(opening || (SELECT rest FROM untouched) AS BLOB) AS state
FROM verdicts
WHERE fault IS NOT NULL OR cursor >= :states_from;
