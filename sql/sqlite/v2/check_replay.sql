-- The operation is known. Is this request the very one that committed?
-- Returns a row if it is not. With no row the caller acknowledges the original commit.
-- Prove the window of :cursor first: a matching digest says nothing of the bytes stored beside it.
--   :cursor         where the operation committed
--   :commit_digest  the request's digest at that cursor, from digest_request.sql
SELECT CAST(nullif(:cursor, '') AS INTEGER) AS cursor, 'operation_id_exists' AS conflict
WHERE NOT EXISTS (SELECT 1 FROM commits WHERE cursor = :cursor AND commit_digest = :commit_digest);
