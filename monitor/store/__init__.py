"""The SQL store. Its modules are plain functions over an open connection, one per table."""

from calwatch.store.database import Store

__all__ = ["Store"]
