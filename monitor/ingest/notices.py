"""Events about what could not be read. Each has an id that does not depend on when it is raised."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from calwatch.config import Config, Model
from calwatch.core.events import Event, event_from
from calwatch.core.findings import Finding
from calwatch.core.times import EPOCH, Instant
from calwatch.store import events, set_aside


@dataclass(frozen=True)
class Notice:
    finding: Finding
    occasion: object
    """The same for the same fault, whenever and however often it is met."""


def tell(
    connection: Connection, config: Config, model: Model, notices: Iterable[Notice], now: Instant
) -> list[Event]:
    """Record those that were never told before."""
    timeless = (
        event_from(n.finding, model.name, "", model.period, EPOCH, n.occasion) for n in notices
    )
    new: dict[str, Event] = {}
    for event in timeless:
        if not events.find(connection, event.id):
            new.setdefault(event.id, replace(event, time=now))
    events.record(connection, new.values(), config.alerts, now)
    return list(new.values())


def tell_set_aside(
    connection: Connection, config: Config, model: Model, now: Instant
) -> list[Event]:
    """One event for each source whose rows have been newly set aside."""
    notices = []
    for news in set_aside.announce(connection, model.name):
        rows = "1 row was" if news.rows == 1 else f"{news.rows:,} rows were"
        summary = (
            f"{news.source}: {rows} set aside. The first: {news.reason}."
            " `calwatch set-aside list` shows them."
        )
        details = {"source": news.source, "table": news.feed, "rows": news.rows}
        finding = Finding("data_quality", "rows_set_aside", summary, details=details)
        notices.append(Notice(finding, [news.feed, news.source, news.rows_ever]))
    return tell(connection, config, model, notices, now)
