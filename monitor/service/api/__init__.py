"""The HTTP API."""

from calwatch.service.api.app import create_app
from calwatch.service.api.guard import Access

__all__ = ["Access", "create_app"]
