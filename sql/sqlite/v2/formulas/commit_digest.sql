-- What is the digest of a commit with this cursor, operation_id, events, receipts and state?
-- Returns the SHA-256 of one canonical JSON object, in which the expected revision is that of the
-- commit before, or null for the first. Parts go in as blobs, since damaged text may not be UTF-8.
-- sha256 hashes its parts end to end, with nothing between them, and takes NULL as empty. So the
-- digest is never NULL. A cell that is NULL is for check_window.sql to report.
--
-- Example, as sha256sum would hash it:
--   {"events":[],"expected_provider_revision":"sqlite:00000000000000000000000000000000:1",
--   "next_projection":{"goal":"g","leases":["b"]},"operation_id":"op-2","receipts":[]}
SELECT sha256(
    CAST('{"events":' || events
        || ',"expected_provider_revision":' || json_quote(
            iif(cursor > 1, (SELECT store_identity FROM metadata) || ':' || (cursor - 1), NULL))
        || ',"next_projection":' AS BLOB),
    state,
    CAST(',"operation_id":' || json_quote(CAST(operation_id AS TEXT))
        || ',"receipts":' || receipts || '}' AS BLOB)
)
