"""Roll-ups: the sums that every decision is taken from."""
