"""Warehouse mode: the rows stay in their database, and only their roll-ups come to the store."""
