-- The tables of every Goal in this database. Safe to run again, and from many hosts at once.
--
-- A store is one Goal's history: a row of `stores`, and its rows of `commits` at cursors 1, 2, 3...
-- Commits are only ever appended. Every 64th (1, 65, 129, ...) holds the whole projection and the
-- others a delta. A commit's digest covers its rebuilt projection, its events, its receipts and the
-- digest before it, so readers prove what they read. JSON is kept as text, because jsonb would
-- re-spell the bytes that the digests were taken over.
DO $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('loopx_sqlite.schema'));
    -- Not IF NOT EXISTS, which needs the right to create even when there is nothing to create.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'loopx_sqlite') THEN
        CREATE SCHEMA loopx_sqlite;
    END IF;
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'loopx_sqlite' AND tablename = 'stores') THEN
        RETURN;
    END IF;

    CREATE TABLE loopx_sqlite.stores (
        store_id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        tenant_id      text NOT NULL,
        goal_id        text NOT NULL,
        schema_version text NOT NULL,
        store_identity text NOT NULL CHECK (store_identity ~ '^postgresql:[0-9a-f]{32}$'),
        -- The compare-and-swap cell: 0 and NULL until the first commit.
        head_cursor    bigint NOT NULL DEFAULT 0 CHECK (head_cursor >= 0),
        head_digest    text,
        -- Where the Goal went. A retired store takes no commit and answers no lease command.
        retired_to     text,
        -- When a retired store gave up its Goal's name, so that the Goal could come back.
        set_aside_at   timestamptz CHECK (set_aside_at IS NULL OR retired_to IS NOT NULL)
    ) WITH (fillfactor = 50);  -- Room on each page for the head to move without touching an index.
    CREATE UNIQUE INDEX stores_goal ON loopx_sqlite.stores (tenant_id, goal_id)
        WHERE set_aside_at IS NULL;

    CREATE TABLE loopx_sqlite.commits (
        store_id        bigint NOT NULL REFERENCES loopx_sqlite.stores,
        cursor          bigint NOT NULL CHECK (cursor > 0),
        operation_id    text NOT NULL,
        previous_digest text,
        commit_digest   text NOT NULL,
        state           text NOT NULL,  -- The projection at a checkpoint, else the delta.
        events          text NOT NULL,
        receipts        text NOT NULL,
        PRIMARY KEY (store_id, cursor)
    );

    -- An index entry holds about 2,700 bytes and an operation id may be longer, so its hash is
    -- indexed. convert_to is not immutable; decoding as "escape" gives the text's bytes too.
    CREATE FUNCTION loopx_sqlite.operation_key(operation_id text) RETURNS bytea
        LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
        AS 'SELECT sha256(decode(replace(operation_id, chr(92), repeat(chr(92), 2)), ''escape''))';
    CREATE UNIQUE INDEX commits_operation
        ON loopx_sqlite.commits (store_id, loopx_sqlite.operation_key(operation_id));
END
$$;
