"""Alembic runs this file, with the connection that `calwatch.migrations.upgrade` was given."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="calwatch_schema")
context.run_migrations()
