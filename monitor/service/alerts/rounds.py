"""One round of every route, side by side, for commands that do not stay to try again."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from calwatch.config import Config
from calwatch.core.events import event_from
from calwatch.core.times import DAY, SECOND, Period
from calwatch.engine.findings import Finding
from calwatch.errors import StoreError
from calwatch.service.alerts.courier import Courier, forward_stranded
from calwatch.service.alerts.messages import Message
from calwatch.service.alerts.receivers import DeliveryError
from calwatch.store import Store, outbox
from calwatch.store.leader import Leadership

_SECONDS = 20.0
"""After this long no further alert is begun."""


def deliver_once(store: Store, config: Config, couriers: Sequence[Courier]) -> int:
    """Try the outbox, unless a daemon is there to do it, and say how many alerts still wait."""
    if not couriers:
        return 0
    deadline, leadership = time.monotonic() + _SECONDS, Leadership(store)

    def visit(courier: Courier) -> None:
        with suppress(StoreError):  # the count below reports it
            courier.visit(store, time.monotonic(), lambda: time.monotonic() < deadline)

    try:
        if leadership.claim():
            forward_stranded(store, config)
            _side_by_side(visit, couriers, _SECONDS + _longest_timeout(config))
    finally:
        leadership.release()
    with store.read() as connection:
        return sum(backlog.alerts for backlog in outbox.backlogs(connection).values())


def try_routes(config: Config, couriers: Sequence[Courier], now: int) -> dict[str, str | None]:
    """Send each receiver a test event, past the store. Gives each one's error, or None."""
    summary = "This is a test from `calwatch alerts test`. Nothing is wrong."
    finding = Finding("data_quality", "test", summary, details={"test": True})
    event = event_from(finding, "calwatch", "", Period(DAY), now)
    told = Message(event, None, "info", "Test from calwatch", summary, config.public_url)
    errors: dict[str, str | None] = {courier.name: "it did not finish" for courier in couriers}

    def send(courier: Courier) -> None:
        try:
            courier.receiver.send(told)
            errors[courier.name] = None
        except DeliveryError as error:
            errors[courier.name] = str(error)

    _side_by_side(send, couriers, _SECONDS + _longest_timeout(config))
    return dict(errors)


def _longest_timeout(config: Config) -> float:
    return max(route.timeout for route in config.alerts) / SECOND


def _side_by_side(
    work: Callable[[Courier], None], couriers: Sequence[Courier], seconds: float
) -> None:
    """Not in a pool, whose threads would keep the process alive for a receiver that hangs."""
    threads = [threading.Thread(target=work, args=(one,), daemon=True) for one in couriers]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
