"""How far each source has been read. What a mark holds is up to its source."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select

from calwatch.store.schema import marks

Marks = Mapping[str, Mapping[str, Any]]


def every(connection: Connection) -> defaultdict[str, dict[str, Mapping[str, Any]]]:
    """By model, then by source."""
    found: defaultdict[str, dict[str, Mapping[str, Any]]] = defaultdict(dict)
    for model, source, mark in connection.execute(select(marks)):
        found[model][source] = mark
    return found


def put(connection: Connection, model: str, new: Marks) -> None:
    for source, mark in new.items():
        connection.execute(marks.delete().where(marks.c.model == model, marks.c.source == source))
        connection.execute(marks.insert(), {"model": model, "source": source, "mark": mark})


def clear(connection: Connection, model: str) -> None:
    connection.execute(marks.delete().where(marks.c.model == model))
