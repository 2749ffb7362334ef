"""Statistics: arrays in, frozen records out. No SQL, clock, file, network or log."""
