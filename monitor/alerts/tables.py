"""What the alerts keep beside the outbox."""

from sqlalchemy import Column, Table, Text

from calwatch.store.schema import metadata

# The routes that an open incident went to. They hear of its end, whatever they want by then.
audiences = Table(
    "audiences",
    metadata,
    Column("event", Text, primary_key=True),
    Column("route", Text, primary_key=True),
)
