-- Start a read. Returns nothing. All that follows sees one snapshot, and no writer waits for it.
BEGIN DEFERRED;
