"""Running a command under a held lease, and stopping its processes when the lease is gone."""
