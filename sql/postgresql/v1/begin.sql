-- Opens a transaction of several statements. A commit needs none.
BEGIN;
