"""How far each source has been read. What a mark holds is up to its source."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from calwatch.store.schema import marks

INBOX = "glance"
"""The mark that sums up all of a model's files, so that an idle cycle reads no other."""

UNREAD = "unread"
"""The mark that lists the files of predictions and labels that are refused at present."""

LINE = "line:"
"""Begins the marks of lines that were taken on trust."""
ARCHIVE = "archive:"
"""Begins the marks that are only ever looked up one by one."""

_ONE = marks.c.model == bindparam("model"), marks.c.source == bindparam("source")


class Refusal(NamedTuple):
    source: str
    reason: str
    """A sentence that names the file, the cause and the remedy."""


def unread_files(connection: Connection, model: str) -> list[Refusal]:
    """The files that the last cycle could not read. One that is mended or removed is gone."""
    return [Refusal(*refusal) for refusal in get(connection, model, UNREAD) or ()]


def of(connection: Connection, model: str) -> dict[str, Any]:
    """All but the archive. Its prefix sorts before every other, so the index skips it."""
    current = marks.c.model == model, marks.c.source >= "b"
    query = select(marks.c.source, marks.c.mark).where(*current)
    return {row.source: row.mark for row in connection.execute(query)}


def get(connection: Connection, model: str, source: str) -> Any:
    return connection.scalar(select(marks.c.mark).where(*_ONE), {"model": model, "source": source})


def put(connection: Connection, model: str, new: Mapping[str, Any]) -> None:
    """A mark of None is removed."""
    if new:
        connection.execute(
            marks.delete().where(*_ONE), [{"model": model, "source": s} for s in new]
        )
    if rows := [{"model": model, "source": s, "mark": m} for s, m in new.items() if m is not None]:
        connection.execute(marks.insert(), rows)


def clear(connection: Connection, model: str) -> None:
    """Have every source read again. A line that may yet be taken back stays noted."""
    others = ~marks.c.source.startswith(LINE)
    connection.execute(marks.delete().where(marks.c.model == model, others))
