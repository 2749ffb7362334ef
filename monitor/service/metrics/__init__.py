"""Prometheus metrics, rendered when the store changes so that a scrape only copies bytes."""
