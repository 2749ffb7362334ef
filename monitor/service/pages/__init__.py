"""The daemon's web pages. They only read, hold no script, and share the report's parts."""

from calwatch.service.pages.routes import router

__all__ = ["router"]
