"""The decisions taken at the end of each period, the same for the daemon and for a replay."""
