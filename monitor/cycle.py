"""One cycle: sources -> store -> roll-ups -> decisions -> events and published calibrators."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from calwatch.config import Config, Model
from calwatch.errors import CalwatchError
from calwatch.events import Event
from calwatch.ingest.account import open_account
from calwatch.ingest.collect import collect
from calwatch.judging.advance import advance
from calwatch.judging.departure import release_departed
from calwatch.publishing import is_published, publish
from calwatch.sources import deliveries
from calwatch.store import Store, marks, models
from calwatch.store.marks import Marks
from calwatch.store.models import Account

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cycle:
    events: tuple[Event, ...]
    failures: Mapping[str, str]
    """Why a model could not be brought up to date, by its name."""
    seconds: float


def run_cycle(store: Store, config: Config, now: int) -> Cycle:
    """Bring every model up to `now`. One model's failure leaves the others running."""
    started = time.perf_counter()
    with store.read() as connection:
        accounts, read = models.every(connection), marks.every(connection)
    events, failures = release_departed(store, config, accounts, now), {}
    for name, model in config.models.items():
        try:
            for told in _steps(store, config, model, accounts.get(name), read[name], now):
                events += told
        except CalwatchError as error:
            failures[name] = str(error)
        except Exception as error:
            log.exception("a bug stopped the cycle of model %s", name)
            failures[name] = f"a bug in calwatch ({type(error).__name__}); the log has the details"
    return Cycle(tuple(events), failures, time.perf_counter() - started)


def _steps(
    store: Store, config: Config, model: Model, account: Account | None, read: Marks, now: int
) -> Iterator[list[Event]]:
    """Each step is one transaction, and gives its events once they are stored."""
    arriving = deliveries(model, read)
    if first := next(arriving, None):
        yield collect(store, config, model, chain([first], arriving), now)
    elif account and account.is_idle(model.digest, now) and is_published(model, account):
        return
    with store.write(model.name) as connection:
        decided = advance(connection, config, model, open_account(connection, model), now)
    yield decided
    publish(store, model)
