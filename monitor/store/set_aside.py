"""Rows that could not be used, each with its reason."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from calwatch.core.times import iso
from calwatch.store.schema import models, set_aside

_c = set_aside.c
_BATCH = 5000


@dataclass(frozen=True)
class Row:
    digest: str
    feed: str
    source: str
    line: int
    reason: str
    cells: dict[str, str | None]
    recorded: int

    def to_dict(self) -> dict[str, Any]:
        return {
            "table": self.feed,
            "source": self.source,
            "line": self.line or None,
            "reason": self.reason,
            "row": self.cells,
            "recorded": iso(self.recorded),
        }


@dataclass(frozen=True)
class News:
    feed: str
    source: str
    rows: int
    rows_ever: int
    reason: str
    """That of the first row."""


def add(connection: Connection, model: str, rows: Sequence[dict[str, Any]], now: int) -> int:
    """Keep the rows that were never here, and say how many those were."""
    digests = _c.digest.in_([row["digest"] for row in rows])
    known = set(connection.scalars(select(_c.digest).where(_c.model == model, digests)))
    fresh = {"model": model, "recorded": now, "state": "new"}
    new = [row | fresh for row in rows if row["digest"] not in known]
    if new:
        connection.execute(set_aside.insert(), new)
        _count(connection, model, len(new))
    return len(new)


def announce(connection: Connection, model: str) -> list[News]:
    """By source, the rows that no event has told of. From now on they count as told."""
    new = _c.model == model, _c.state == "new"
    by_source = select(_c.feed, _c.source, func.count()).where(*new).group_by(_c.feed, _c.source)
    news = []
    for feed, source, rows in sorted(connection.execute(by_source)):
        same = _c.model == model, _c.feed == feed, _c.source == source
        ever = connection.execute(select(func.count()).where(*same)).scalar_one()
        first = select(_c.reason).where(*new, *same).order_by(_c.line, _c.digest).limit(1)
        news.append(News(feed, source, rows, ever, connection.execute(first).scalar_one()))
    if news:
        connection.execute(set_aside.update().where(*new).values(state="told"))
    return news


def search(
    connection: Connection, model: str, feed: str | None, source: str | None, limit: int | None
) -> Iterator[Row]:
    """In the order in which they came."""
    query = select(set_aside).where(*_open(model, feed, source)).limit(limit)
    query = query.order_by(_c.recorded, _c.feed.desc(), _c.source, _c.line, _c.digest)
    with connection.execute(query, execution_options={"yield_per": _BATCH}) as rows:
        for r in rows:
            cells = json.loads(r.content)
            yield Row(r.digest, r.feed, r.source, r.line, r.reason, cells, r.recorded)


def counts(
    connection: Connection, model: str, feed: str | None, source: str | None
) -> dict[str, int]:
    """By feed."""
    query = select(_c.feed, func.count()).where(*_open(model, feed, source)).group_by(_c.feed)
    return {row[0]: row[1] for row in connection.execute(query)}


def clear(connection: Connection, model: str, digests: Collection[str]) -> int:
    """Drop these rows' content. Their digests stay, so that a repeat raises no second event."""
    cleared, listed = 0, list(digests)
    for start in range(0, len(listed), _BATCH):
        some = _c.digest.in_(listed[start : start + _BATCH])
        update = set_aside.update().where(*_open(model, None, None), some)
        cleared += connection.execute(
            update.values(state="cleared", content="{}", reason="")
        ).rowcount
    _count(connection, model, -cleared)
    return cleared


def _count(connection: Connection, model: str, change: int) -> None:
    total = models.c.set_aside + change
    connection.execute(models.update().where(models.c.name == model).values(set_aside=total))


def _open(model: str, feed: str | None, source: str | None) -> Iterator[ColumnElement[bool]]:
    yield from (_c.model == model, _c.state != "cleared")
    if feed:
        yield _c.feed == feed
    if source:
        yield _c.source == source
