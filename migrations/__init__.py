"""Alembic revisions of the store, applied on start."""
