"""Getting events from the outbox to people: at least once, and one route apart from another."""
