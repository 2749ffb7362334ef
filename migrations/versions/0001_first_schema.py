"""The first release's schema. No store is older, and a new one is made from `store.schema`."""

revision = "0001"
down_revision = None
