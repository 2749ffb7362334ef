"""Late labels: whether they can be trusted, and what the early ones already say."""
