-- Has another connection committed since this one last looked?
-- Returns one value, which changes if so. It means nothing across connections.
PRAGMA data_version;
