"""Alerts that wait for their receiver. A route's key names its queue."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from calwatch.config import Route
from calwatch.core.events import Event
from calwatch.core.times import Instant
from calwatch.store.schema import audiences, events, outbox

_WITH_EVENTS = outbox.join(events, events.c.id == outbox.c.event)


@dataclass(frozen=True)
class Alert:
    route: str
    event: Event
    attempts: int
    error: str | None


@dataclass(frozen=True)
class Backlog:
    alerts: int
    oldest: Instant
    """When the first of them was queued."""
    newest: int
    """The number of the last one's event."""


def queue(connection: Connection, event: Event, routes: Sequence[Route]) -> None:
    """Queue a new event for the routes that want it."""
    keys = _wanting(event, routes)
    if event.kind == "resolved":
        opening = audiences.c.event == event.resolves
        told = connection.scalars(select(audiences.c.route).where(opening))
        keys |= {*told} & {route.key for route in routes}
        connection.execute(audiences.delete().where(opening))
    for key in keys:
        _insert(connection, key, event)
        if event.incident and event.kind != "resolved":
            connection.execute(audiences.insert(), {"event": event.id, "route": key})


def waiting(connection: Connection, route: str | None = None) -> list[Alert]:
    """Oldest first."""
    columns = select(outbox.c.route, events.c.body, outbox.c.attempts, outbox.c.error)
    query = columns.select_from(_WITH_EVENTS).order_by(events.c.number, outbox.c.route)
    if route is not None:
        query = query.where(outbox.c.route == route)
    return [
        Alert(row.route, Event.from_dict(row.body), row.attempts, row.error)
        for row in connection.execute(query)
    ]


def backlogs(connection: Connection) -> dict[str, Backlog]:
    figures = func.count(), func.min(events.c.recorded), func.max(events.c.number)
    query = select(outbox.c.route, *figures).select_from(_WITH_EVENTS).group_by(outbox.c.route)
    return {row.route: Backlog(*row[1:]) for row in connection.execute(query)}


def remove(connection: Connection, route: str, event_id: str) -> None:
    connection.execute(outbox.delete().where(outbox.c.route == route, outbox.c.event == event_id))


def note_failure(connection: Connection, route: str, event_id: str, error: str) -> None:
    this = outbox.update().where(outbox.c.route == route, outbox.c.event == event_id)
    connection.execute(this.values(attempts=outbox.c.attempts + 1, error=error))


def forward(connection: Connection, former: Collection[str], routes: Sequence[Route]) -> None:
    """Hand what waits for receivers no longer configured to the present ones of their medium.

    Mending a wrong address changes the route's key, and must not strand the alerts that it held.
    """
    queued = {(row.route, row.event) for row in connection.execute(select(outbox))}
    for alert in [alert for key in former for alert in waiting(connection, key)]:
        heirs = [route for route in routes if alert.route.startswith(f"{route.medium}:")]
        for key in _wanting(alert.event, heirs):
            if (key, alert.event.id) not in queued:
                queued.add((key, alert.event.id))
                _insert(connection, key, alert.event)
            remove(connection, alert.route, alert.event.id)


def _wanting(event: Event, routes: Sequence[Route]) -> set[str]:
    """A route that wants a kind of incident also wants to hear of its end."""
    kinds = {event.kind, event.details.get("resolves_kind", event.kind)}
    return {route.key for route in routes for kind in kinds if route.wants(event.model, kind)}


def _insert(connection: Connection, route: str, event: Event) -> None:
    connection.execute(outbox.insert(), {"route": route, "event": event.id, "attempts": 0})
