"""Prometheus metrics, rendered when the store changes so that a scrape only copies bytes."""

from calwatch.service.metrics.exposition import CONTENT_TYPE, Exposition

__all__ = ["CONTENT_TYPE", "Exposition"]
