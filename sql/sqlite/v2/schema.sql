-- The store: LoopX's SQLite format, version 2. One database file holds one Goal.
-- Returns nothing. Runs once, on a new file; nothing else is ever added to a store.
--
-- A Goal's state is one JSON object, its "projection". Every change is a row of `commits`, numbered
-- by `cursor` from 1 with no gap, that holds the delta from the state before. `head` keeps the
-- newest state whole, and `checkpoints` those at cursors 1, 65, 129, ... A cursor's "window" is the
-- commits from the checkpoint at or before it up to it, so any state is at most 63 deltas away.
--
-- All JSON but the delta is "canonical", so that a value has one spelling: no white space, keys in
-- the order of formulas/key_order.sql, and strings and numbers as JavaScript's JSON.stringify
-- writes them. All digests are hex SHA-256, of canonical text:
--   state digest   of the projection
--   commit digest  of {events, expected_provider_revision, next_projection, operation_id, receipts}
-- A revision is '<store_identity>:<cursor>', and a commit's expected revision is its parent's.
--   :goal_id   the Goal
--   :identity  'sqlite:' and 32 random hex digits
CREATE TABLE metadata (
    singleton       INTEGER PRIMARY KEY CHECK (singleton = 1),
    schema_version  TEXT NOT NULL,
    goal_id         TEXT NOT NULL,
    store_identity  TEXT NOT NULL
);

CREATE TABLE commits (
    cursor               INTEGER PRIMARY KEY CHECK (cursor > 0),
    operation_id         TEXT NOT NULL UNIQUE,
    commit_digest        TEXT NOT NULL CHECK (length(commit_digest) = 64),
    state_digest         TEXT NOT NULL CHECK (length(state_digest) = 64),
    parent_state_digest  TEXT CHECK (parent_state_digest IS NULL OR length(parent_state_digest) = 64),
    delta                TEXT NOT NULL,
    events               TEXT NOT NULL,
    receipts             TEXT NOT NULL
);

CREATE TABLE checkpoints (
    cursor             INTEGER PRIMARY KEY CHECK (cursor > 0),
    projection         TEXT NOT NULL,
    projection_digest  TEXT NOT NULL CHECK (length(projection_digest) = 64)
);

CREATE TABLE head (
    singleton     INTEGER PRIMARY KEY CHECK (singleton = 1),
    cursor        INTEGER NOT NULL REFERENCES commits (cursor),
    projection    TEXT NOT NULL,
    state_digest  TEXT NOT NULL CHECK (length(state_digest) = 64)
);

INSERT INTO metadata VALUES (1, 'loopx_sqlite_authority_store_v2', :goal_id, :identity);

PRAGMA user_version = 2;
