"""Rows that could not be used, each with its reason."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import islice
from typing import TypeVar

from sqlalchemy import ColumnElement, Connection, func, select

from calwatch.core.times import EPOCH, Instant, iso
from calwatch.store.schema import models, set_aside

_c = set_aside.c
_T = TypeVar("_T")
BATCH = 2000
"""Rows handled at a time. Each holds all the cells of its line, so they are few."""


@dataclass(frozen=True)
class SetAsideRow:
    """`schema.set_aside` explains the fields."""

    digest: str
    feed: str
    source: str
    line: int
    reason: str
    content: str
    recorded: Instant = EPOCH

    @property
    def cells(self) -> dict[str, str | None]:
        return dict(json.loads(self.content))

    def to_dict(self) -> dict[str, object]:
        return {
            "table": self.feed,
            "source": self.source,
            "line": self.line or None,
            "reason": self.reason,
            "row": self.cells,
            "recorded": iso(self.recorded),
        }


@dataclass(frozen=True)
class Unannounced:
    """The rows of one source that no event has told of."""

    feed: str
    source: str
    rows: int
    rows_ever: int
    reason: str
    """That of the first row."""


def add(connection: Connection, model: str, rows: Iterable[SetAsideRow], now: Instant) -> int:
    """List the rows that were never here, and say how many those were."""
    added, fresh = 0, {"model": model, "recorded": now, "state": "new"}
    for batch in batched(rows):
        new = {row.digest: vars(row) | fresh for row in batch}
        known = select(_c.digest).where(_c.model == model, _c.digest.in_(new))
        for digest in connection.scalars(known):
            del new[digest]
        if new:
            connection.execute(set_aside.insert(), list(new.values()))
            _count(connection, model, len(new))
        added += len(new)
    return added


def announce(connection: Connection, model: str) -> list[Unannounced]:
    """By source, the rows that no event has told of. From now on they count as told."""
    new = _c.model == model, _c.state == "new"
    by_source = select(_c.feed, _c.source, func.count()).where(*new).group_by(_c.feed, _c.source)
    news = []
    for feed, source, rows in sorted(connection.execute(by_source)):
        same = _c.model == model, _c.feed == feed, _c.source == source
        ever = connection.execute(select(func.count()).where(*same)).scalar_one()
        first = select(_c.reason).where(*new, *same).order_by(_c.line, _c.digest).limit(1)
        news.append(Unannounced(feed, source, rows, ever, connection.execute(first).scalar_one()))
    if news:
        connection.execute(set_aside.update().where(*new).values(state="told"))
    return news


def search(
    connection: Connection, model: str, feed: str | None, source: str | None, limit: int | None
) -> Iterator[SetAsideRow]:
    """In the order in which they came."""
    columns = (_c[field.name] for field in fields(SetAsideRow))
    query = select(*columns).where(*_open(model, feed, source)).limit(limit)
    query = query.order_by(_c.recorded, _c.feed.desc(), _c.source, _c.line, _c.digest)
    with connection.execute(query, execution_options={"yield_per": BATCH}) as rows:
        yield from (SetAsideRow(*row) for row in rows)


def counts(
    connection: Connection, model: str, feed: str | None, source: str | None
) -> dict[str, int]:
    """By feed."""
    query = select(_c.feed, func.count()).where(*_open(model, feed, source)).group_by(_c.feed)
    return {row[0]: row[1] for row in connection.execute(query)}


def clear(connection: Connection, model: str, digests: Iterable[str]) -> int:
    """Drop these rows' content. Their digests stay, so that a repeat raises no second event."""
    cleared, emptied = 0, set_aside.update().values(state="cleared", content="{}", reason="")
    for batch in batched(digests):
        some = emptied.where(*_open(model, None, None), _c.digest.in_(batch))
        cleared += connection.execute(some).rowcount
    _count(connection, model, -cleared)
    return cleared


def batched(items: Iterable[_T], size: int = BATCH) -> Iterator[list[_T]]:
    """As many at a time as one statement should take."""
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


def _count(connection: Connection, model: str, change: int) -> None:
    total = models.c.set_aside + change
    connection.execute(models.update().where(models.c.name == model).values(set_aside=total))


def _open(model: str, feed: str | None, source: str | None) -> Iterator[ColumnElement[bool]]:
    yield from (_c.model == model, _c.state != "cleared")
    if feed:
        yield _c.feed == feed
    if source:
        yield _c.source == source
