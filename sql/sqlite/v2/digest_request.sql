-- What would this request's commit digest be, if it committed at :cursor?
-- Returns one value. Needs sha256(part, ...). The basis is always the revision before :cursor, so a
-- retry hashes as its first attempt did, whatever basis it carries now.
--   :cursor        where the request would commit, or did
--   :operation_id  its operation
--   :projection    its next projection, as canonical JSON
--   :events        its events, as canonical JSON
--   :receipts      its receipts, as canonical JSON
SELECT (#include formulas/commit_digest.sql) AS commit_digest
FROM (
    SELECT CAST(:cursor AS INTEGER) AS cursor, :operation_id AS operation_id, :projection AS state,
           :events AS events, :receipts AS receipts
);
