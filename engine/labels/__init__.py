"""Whether late labels can be trusted, and how far they have come. `review` is the way in."""
