"""One look at the warehouse. It touches no store, so a query that fails changes nothing."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from calwatch.config import Database, Model
from calwatch.errors import SourceError
from calwatch.ingest.sources.database import SERVERS, connect, fetch, relation, spool, url_of
from calwatch.ingest.sources.ranges import Survey
from calwatch.ingest.warehouse.rows import Feed, Rows
from calwatch.rollups.layout import Layout
from calwatch.rollups.query import Vocabulary, first_values, rollup_by_origin, widened
from calwatch.tables.reading import Table

MAX_BAD_ROWS = 10_000
"""Copied out at one look, of each kind."""

# With every column behind a CASE, the planner expects few rows, and would join them one by one.
_POSTGRESQL = "SET LOCAL enable_nestloop = off; SET LOCAL jit = off"


@dataclass(frozen=True)
class News:
    slots: Collection[int] | None
    """The slots of prediction time that were rolled up again; None for all."""
    entries: Path
    """Their roll-ups, as CSV."""
    vocabulary: Vocabulary
    unmatched: int
    bad: list[dict[str, Any]]
    """As `store.set_aside` takes them."""


def look(
    model: Model,
    marks: Mapping[str, Any],
    vocabulary: Vocabulary,
    now: int,
    floor: int | None,
    scratch: Path,
) -> tuple[dict[str, Any], News | None]:
    """Roll up what has changed since `marks`, each table's last survey, and return new ones."""
    sources = sources_of(model)
    setting = f"models.{model.name}.predictions"
    if (backend := url_of(sources["predictions"], setting).get_backend_name()) not in SERVERS:
        raise SourceError(f"{setting}: warehouse mode runs on PostgreSQL and Trino, not {backend}")
    longest = max(sources.values(), key=lambda source: source.timeout or 0)
    with connect(longest, setting, first=not marks) as connection:
        if backend == "postgresql":
            connection.exec_driver_sql(_POSTGRESQL)
        feeds = {
            table: Feed(table, relation(connection, source, table, model.reading), model)
            for table, source in sources.items()
        }
        surveys = {
            table: feed.ranges.survey(marks.get(table, {}), now, sources[table].recheck, floor)
            for table, feed in feeds.items()
        }
        new: dict[str, Any] = {table: survey.mark for table, survey in surveys.items()}
        changed = {table: _news_in(survey) for table, survey in surveys.items()}
        if marks and not any(changed.values()):
            return new, None
        rows = Rows(feeds["predictions"], feeds.get("labels"), Layout.of(model), floor)
        return new, _roll_up(connection, rows, changed if marks else None, vocabulary, scratch)


def sources_of(model: Model) -> dict[Table, Database]:
    both: dict[Table, object] = {"predictions": model.predictions, "labels": model.labels}
    return {table: source for table, source in both.items() if isinstance(source, Database)}


def _news_in(survey: Survey) -> Collection[str]:
    """A table that loses rows from its old end is being expired, and their roll-ups should stay."""
    oldest = min((key for key in survey.mark["ranges"] if key), default="")
    return survey.changed - (survey.shrunk & {oldest})


def _roll_up(
    connection: Connection,
    rows: Rows,
    changed: dict[Table, Collection[str]] | None,
    vocabulary: Vocabulary,
    scratch: Path,
) -> News:
    slots = None
    if changed is not None:
        slots = {slot for (slot,) in fetch(connection, rows.touched_slots(changed))}
    entries = scratch / "entries.csv"
    entries.touch()
    bad = list(_unreadable(connection, rows, changed))
    if slots is None or slots:
        queries = {key: first_values(rows.within(slots), key) for key in rows.layout.cell}
        values = {key: [v for (v,) in fetch(connection, query)] for key, query in queries.items()}
        vocabulary = widened(vocabulary, values)
        spool(connection, rollup_by_origin(rows.joined(slots), rows.layout, vocabulary), entries)
        bad += _contradicted(connection, rows, slots)
    query = rows.unmatched()
    unmatched = 0 if query is None else fetch(connection, query)[0][0]
    return News(slots, entries, vocabulary, unmatched, bad)


def _unreadable(
    connection: Connection, rows: Rows, changed: dict[Table, Collection[str]] | None
) -> Iterator[dict[str, Any]]:
    for feed in rows.feeds:
        if changed is None or changed[feed.table]:
            where = [] if changed is None else [feed.ranges.among(changed[feed.table])]
            headers = [column.name for column in feed.relation.columns.values()]
            for reason, *cells in fetch(connection, feed.bad(*where).limit(MAX_BAD_ROWS)):
                yield _set_aside(feed, reason, dict(zip(headers, cells, strict=True)))


def _contradicted(
    connection: Connection, rows: Rows, slots: Collection[int] | None
) -> Iterator[dict[str, Any]]:
    queries = rows.contradictions(slots)
    for feed in rows.feeds:
        for reason, id_ in fetch(connection, queries[feed.table].limit(MAX_BAD_ROWS)):
            yield _set_aside(feed, reason, {feed.relation.columns["id"].name: id_})


def _set_aside(feed: Feed, reason: str, cells: dict[str, str | None]) -> dict[str, Any]:
    content = json.dumps(cells)
    return {
        "digest": hashlib.sha256((feed.table + content).encode()).hexdigest()[:32],
        "feed": feed.table,
        "source": feed.relation.name,
        "line": 0,
        "reason": reason,
        "content": content,
    }
