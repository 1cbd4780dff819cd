-- End a read, a replay or a refusal. Returns nothing.
ROLLBACK;
