"""Rows that could not be used, each with its reason."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, select

from calwatch.store.schema import set_aside


def add(connection: Connection, model: str, rows: Sequence[dict[str, Any]], now: int) -> int:
    """Keep the rows that are not here yet, and say how many those were."""
    digests = set_aside.c.digest.in_([row["digest"] for row in rows])
    query = select(set_aside.c.digest).where(set_aside.c.model == model, digests)
    known = set(connection.scalars(query))
    fresh = {"model": model, "recorded": now, "state": "new"}
    new = [row | fresh for row in rows if row["digest"] not in known]
    if new:
        connection.execute(set_aside.insert(), new)
    return len(new)
