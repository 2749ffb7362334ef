"""The HTTP API."""

from calwatch.api.app import create_app
from calwatch.api.guard import Access

__all__ = ["Access", "create_app"]
