"""Delivering the alerts that wait for one receiver, with retries."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from calwatch.config import Config
from calwatch.core.events import Event
from calwatch.core.times import SECOND
from calwatch.errors import ConfigError
from calwatch.service.alerts.messages import Message, message
from calwatch.service.alerts.receivers import Alertmanager, DeliveryError, receiver_of
from calwatch.store import Store, events, outbox
from calwatch.store.outbox import Alert

log = logging.getLogger(__name__)

FIRST_RETRY, LONGEST_WAIT = 1.0, 60.0
"""Seconds before a retry. The wait doubles from the first to the longest."""
PATIENCE = 3
"""Failures of the oldest alert before later ones may pass it."""


def dispatchers(config: Config) -> list["Dispatcher"]:
    """One for each receiver."""
    return [Dispatcher(config, key) for key in dict.fromkeys(route.key for route in config.alerts)]


class Dispatcher:
    """Delivers to one receiver. Its retry times are not stored, so a new leader tries at once."""

    def __init__(self, config: Config, key: str) -> None:
        self.name, self.key = config.route_name(key), key
        routes = [route for route in config.alerts if route.key == key]
        try:
            self.receiver = receiver_of(routes[0])
        except ConfigError as error:
            raise ConfigError(f"the alert route {self.name}: {error}") from None
        self.attempts: Counter[str] = Counter(delivered=0, failed=0)
        self._routes, self._config = routes, config
        self._wait = self._retry_at = self._remind_at = 0.0
        self._newest = 0
        self._accepted: set[str] = set()
        """Events that went out, but that the store still lists as waiting."""

    def poll(self, store: Store, now: float, leading: Callable[[], bool] = lambda: True) -> None:
        """Deliver, if something is new or a retry is due at `now`, in monotonic seconds."""
        with store.read() as connection:
            backlog = outbox.backlogs(connection).get(self.key)
        if backlog is None:
            self._wait = self._retry_at = 0.0
        elif backlog.newest > self._newest or now >= self._retry_at:
            self._wait = 0.0 if backlog.newest > self._newest else self._wait
            self._newest, started = backlog.newest, time.monotonic()
            self._wait = min(max(2 * self._wait, FIRST_RETRY), LONGEST_WAIT)
            try:
                self._deliver(store, leading)
            finally:
                self._retry_at = now + (time.monotonic() - started) + self._wait
        if isinstance(self.receiver, Alertmanager) and now >= self._remind_at:
            self._remind_at = now + min(self._config.every / SECOND, LONGEST_WAIT)
            self._remind(store, self.receiver)

    def _deliver(self, store: Store, leading: Callable[[], bool]) -> None:
        """In order, so that a receiver which was down gets its alerts as they happened.

        A receiver that is down looks like one that cannot take the oldest alert. To tell them
        apart, the least tried of the others is offered next, and a second failure ends the round.
        """
        with store.read() as connection:
            queue = outbox.waiting(connection, self.key)
        waiting, failed = {alert.event.id for alert in queue}, False
        while queue and leading():
            alert = queue.pop(0)
            if alert.event.resolves in waiting:
                continue
            if self._offer(store, alert):
                waiting.remove(alert.event.id)
            elif failed or alert.attempts < PATIENCE:
                return
            else:
                failed = True
                queue.sort(key=lambda other: other.attempts)

    def _offer(self, store: Store, alert: Alert) -> bool:
        event, error = alert.event, None
        if event.id not in self._accepted:
            error = self._send(self._message(store, event))
        # A lock of its own, so that on PostgreSQL it waits for no model's cycle.
        with store.write(self.key) as connection:
            if error is None:
                outbox.remove(connection, self.key, event.id)
            else:
                outbox.note_failure(connection, self.key, event.id, error)
        self._accepted.discard(event.id)
        return error is None

    def _send(self, content: Message) -> str | None:
        """Why it failed, or None."""
        about = {"route": self.name, "event": content.event.id}
        try:
            self.receiver.send(content)
        except DeliveryError as error:
            log.warning("alert not delivered: %s", error, extra=about)
            self.attempts["failed"] += 1
            return str(error)
        except Exception as error:
            log.exception("a bug stopped an alert", extra=about)
            self.attempts["failed"] += 1
            return f"a bug ({type(error).__name__}); the log has the details"
        log.info("alert delivered", extra=about)
        self.attempts["delivered"] += 1
        self._accepted.add(content.event.id)
        return None

    def _message(self, store: Store, event: Event) -> Message:
        opening = None
        if opening_id := event.resolves:
            with store.read() as connection:
                opening = events.find(connection, opening_id)
        return message(event, self._config, opening)

    def _remind(self, store: Store, alertmanager: Alertmanager) -> None:
        """Send the open incidents again, as Alertmanager forgets its alerts when it restarts."""
        with store.read() as connection:
            still_open = events.open_incidents(connection)
        wanted = [e for e in still_open if any(r.wants(e.model, e.kind) for r in self._routes)]
        try:
            if wanted:
                alertmanager.send_all([self._message(store, event) for event in wanted])
        except DeliveryError as error:
            self.attempts["failed"] += 1
            log.warning("open incidents not repeated: %s", error, extra={"route": self.name})


def forward_stranded(store: Store, config: Config) -> None:
    """Pass the alerts that wait for a route no longer in the config to the routes that are."""
    with store.read() as connection:
        former = outbox.backlogs(connection).keys() - {route.key for route in config.alerts}
    if former and config.alerts:
        with store.write("outbox:") as connection:
            outbox.forward(connection, former, config.alerts)
