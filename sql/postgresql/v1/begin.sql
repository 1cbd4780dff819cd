-- Opens a transaction of several statements. Only filling a store needs one.
BEGIN;
