"""Whether the labels can be trusted, how far they have come, and what the early ones say."""

from calwatch.decisions.labels.describing import describe
from calwatch.decisions.labels.feed import Feed, Review, review

__all__ = ["Feed", "Review", "describe", "review"]
