"""Applying a model's `retention`."""

from sqlalchemy import Connection, func, select

from calwatch.config import Model
from calwatch.core.times import DAY
from calwatch.store import Store, marks, models, retention
from calwatch.store.schema import rollups

_MARK = "retention"


def removed_before(connection: Connection, model: str) -> int | None:
    """The time before which the removed predictions were made."""
    done = marks.get(connection, model, _MARK)
    return done[0] if done else None


def expire(store: Store, model: Model, now: int) -> None:
    """Once a day, in short transactions that leave room for others."""
    if model.retention is None:
        return
    c, period = rollups.c, model.period
    with store.read() as connection:
        record, done = (
            models.find(connection, model.name),
            marks.get(connection, model.name, _MARK),
        )
        scored = c.model == model.name, c.kind == "scores", c.period <= period.containing(now)
        latest = connection.scalar(select(func.max(c.period)).where(*scored))
    if record is None or latest is None:
        return
    # Age counts back from the latest prediction, so a clock that jumps ahead removes nothing.
    oldest = (min(now, period.end(latest)) - model.retention) // DAY * DAY
    before = period.start(period.containing(oldest))
    after: str | None = None if done == [before, now // DAY] else ""
    while after is not None:
        with store.write(model.name) as connection:
            after = retention.retire(connection, record.number, model.maturity.plus, before, after)
            if after is None:
                marks.put(connection, model.name, {_MARK: [before, now // DAY]})
