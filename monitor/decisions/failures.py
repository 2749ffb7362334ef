"""A cycle that fails for one model is an incident of that model, until a cycle succeeds."""

from collections.abc import Iterable

from calwatch.config import Config, Model
from calwatch.core.events import Event, event_from
from calwatch.core.findings import Finding
from calwatch.core.times import Instant
from calwatch.store import Store, events, models

CAUSE = "cycle_failed"


def among(incidents: Iterable[Event]) -> Event | None:
    return next((event for event in incidents if event.cause == CAUSE), None)


def tell(store: Store, config: Config, model: Model, reason: str, now: Instant) -> list[Event]:
    """Open the incident, unless it is open."""
    with store.write(model.name) as connection:
        models.update(connection, model.name, wake_at=None)
        if among(events.open_incidents(connection, model.name)):
            return []
        summary = f"The model cannot be brought up to date, so nothing is judged: {reason}"
        finding = Finding("data_quality", CAUSE, summary.rstrip(".") + ".", incident=CAUSE)
        earlier = events.counts(connection).get((model.name, "data_quality"), 0)
        event = event_from(finding, model.name, "", model.period, now, earlier)
        events.record(connection, [event], config.alerts, now)
    return [event]


def resolve(store: Store, config: Config, model: Model, summary: str, now: Instant) -> list[Event]:
    with store.write(model.name) as connection:
        if not (opened := among(events.open_incidents(connection, model.name))):
            return []
        finding = opened.resolved_by(Finding("resolved", CAUSE, summary))
        event = event_from(finding, model.name, "", model.period, now, opened.id)
        events.record(connection, [event], config.alerts, now)
    return [event]
