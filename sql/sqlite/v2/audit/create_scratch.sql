-- Tables, in an empty database, on which the proofs can try rows from a damaged file or a backup.
-- Returns nothing. There are no constraints: a row that breaks one must fail its digests instead.
--   :identity  the identity of the damaged store, which every commit digest covers
CREATE TABLE metadata (store_identity TEXT);
CREATE TABLE checkpoints (cursor INTEGER PRIMARY KEY, projection TEXT);
CREATE TABLE commits (
    cursor INTEGER PRIMARY KEY, operation_id TEXT, commit_digest TEXT, state_digest TEXT,
    parent_state_digest TEXT, delta TEXT, events TEXT, receipts TEXT
);
INSERT INTO metadata VALUES (:identity);
