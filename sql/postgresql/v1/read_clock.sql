-- What time is it on the server? Seconds since 1970, the one clock that all hosts share.
SELECT CAST(extract(epoch FROM clock_timestamp()) AS double precision);
