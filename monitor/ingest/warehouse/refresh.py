"""A cycle's first step in warehouse mode: bringing the stored roll-ups up to date."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from duckdb import DuckDBPyConnection
from sqlalchemy import Connection

from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.errors import RefusedError
from calwatch.ingest import label_feed
from calwatch.ingest.notices import tell_set_aside
from calwatch.ingest.rebuilding import REBUILD, open_model, rebuild
from calwatch.ingest.sources.tables import how_read
from calwatch.ingest.warehouse.entries import MEMORY, Entries
from calwatch.ingest.warehouse.reading import MAX_BAD_ROWS, News, look, sources_of
from calwatch.rollups.layout import Layout
from calwatch.store import Store, marks, models, rollups, set_aside, shares
from calwatch.store.models import ModelRecord
from calwatch.tables import workspace
from calwatch.tables.sql import first_row

_MARK = "warehouse"


def refresh(store: Store, config: Config, model: Model, now: int) -> list[Event]:
    """Ask the warehouse first, and then store the answer in one transaction."""
    assert model.warehouse
    with store.read() as connection:
        record, stored = (
            models.find(connection, model.name),
            marks.get(connection, model.name, _MARK),
        )
    layout = Layout.of(model).to_dict()
    how = [how_read(source, model.reading, layout) for source in sources_of(model).values()]
    mark = stored if stored and stored["how"] == how else {}
    idle = record is not None and record.is_idle(model.digest, now)
    if mark and idle and 0 <= now - mark["looked"] < model.warehouse.every:
        return []
    vocabulary = record.vocabulary if record and record.layout == layout else {}
    with TemporaryDirectory(prefix="calwatch-") as scratch:
        floor = _floor(model, mark, now)
        tables, news = look(model, mark.get("tables", {}), vocabulary, now, floor, Path(scratch))
        with store.write(model.name) as connection:
            if marks.get(connection, model.name, _MARK) != stored:
                return []  # another process has stored a look meanwhile
            if news:
                _keep(connection, model, news, now)
            marks.put(
                connection, model.name, {_MARK: {"how": how, "looked": now, "tables": tables}}
            )
            return tell_set_aside(connection, config, model, now)


def _floor(model: Model, mark: dict[str, Any], now: int) -> int | None:
    """Where the final predictions end. It counts from the last look, so an outage skips nothing."""
    assert model.warehouse
    if not mark or model.warehouse.final_after is None:
        return None
    oldest, period = min(now, mark["looked"]) - model.warehouse.final_after, model.period
    return max(oldest - (oldest - period.origin) % period.step, 0)


def _keep(connection: Connection, model: Model, news: News, now: int) -> None:
    with workspace(MEMORY) as db:
        entries = Entries(db, news.entries, Layout.of(model))
        fresh = entries.totals()
        record = _account(connection, model, fresh.predictions)
        labels_to = _labels_to(db, model, record, now)
        for slot in _replaced(connection, model, news, fresh.first_slot):
            entries.replace(shares.take(connection, model.name, slot))
        for share in entries.shares():
            shares.put(connection, model.name, share)
        rollups.add_delta(connection, model.name, entries.pieces())
    bad = list({row["digest"]: row for row in news.bad}.values())
    for start in range(0, len(bad), MAX_BAD_ROWS):
        set_aside.add(connection, model.name, bad[start : start + MAX_BAD_ROWS], now)
    predictions, labels = shares.totals(connection, model.name)
    models.update(
        connection,
        model.name,
        vocabulary=news.vocabulary,
        predictions=predictions,
        labels=labels + news.unmatched,
        unmatched=news.unmatched,
        labels_to=labels_to,
        wake_at=None,
    )


def _labels_to(db: DuckDBPyConnection, model: Model, record: ModelRecord, now: int) -> int | None:
    """Each fresh entry has the time of its latest label, or its due time if labels have none."""
    dated = first_row(db, "FROM fresh WHERE kind = 'arrivals' AND stamped = 1 LIMIT 1")
    credible = now + label_feed.CLOCK_SKEW + (0 if dated else model.maturity.plus)
    query = f"""SELECT labels_to FROM fresh WHERE kind = 'scores' AND labels_to <= {credible}
        ORDER BY 1 DESC LIMIT {label_feed.WITNESSES}"""
    reached = label_feed.reached(at for (at,) in db.execute(query).fetchall())
    return max((at for at in (reached, record.labels_to) if at and at <= credible), default=None)


def _account(connection: Connection, model: Model, found: int) -> ModelRecord:
    """Under new settings it starts afresh, provided that the warehouse still has as many rows."""
    record = models.find(connection, model.name)
    if record is None or record.layout == Layout.of(model).to_dict():
        return open_model(connection, model)
    if found < record.predictions:
        raise RefusedError(
            f"models.{model.name}: the new settings need new roll-ups, but the warehouse has only"
            f" {found:,} of the {record.predictions:,} predictions in the present ones. {REBUILD}"
        )
    return rebuild(connection, model, record)


def _replaced(connection: Connection, model: Model, news: News, first: int | None) -> list[int]:
    """After a reading of everything, the slots before the first that came have been expired."""
    stored = shares.slots(connection, model.name)
    if news.slots is not None:
        return [slot for slot in stored if slot in news.slots]
    return [] if first is None else [slot for slot in stored if slot >= first]
