-- What would this request's commit digest be, if it committed at :cursor?
-- Returns one value. Needs sha256(part, ...). The basis is always the revision before :cursor, so a
-- retry hashes as its first attempt did, whatever basis it carries now.
--   :cursor        where the request would commit, or did
--   :operation_id  its operation
--   :projection    its next projection, as canonical JSON
--   :events        its events, as canonical JSON
--   :receipts      its receipts, as canonical JSON
SELECT sha256(
    '{"events":', :events,
    ',"expected_provider_revision":', json_quote(iif(:cursor > 1, store_identity || ':' || (:cursor - 1))),
    ',"next_projection":', :projection,
    ',"operation_id":', json_quote(:operation_id),
    ',"receipts":', :receipts, '}'
) AS commit_digest
FROM metadata;
