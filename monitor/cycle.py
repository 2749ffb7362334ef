"""One cycle: sources -> store -> roll-ups -> decisions -> events and published calibrators."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

from calwatch.config import Config, Model
from calwatch.errors import CalwatchError
from calwatch.events import Event
from calwatch.ingest.account import open_account
from calwatch.ingest.collect import collect
from calwatch.ingest.expiry import expire
from calwatch.judging.advance import advance
from calwatch.judging.departure import release_departed
from calwatch.publishing import is_published, publish
from calwatch.sources.inbox import Folders
from calwatch.store import Store, marks, models
from calwatch.store.models import Account
from calwatch.warehouse.refresh import refresh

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
        accounts, glances = models.every(connection), marks.glances(connection)
    events, failures = release_departed(store, config, accounts, now), {}
    folders = Folders(config)
    for name, model in config.models.items():
        try:
            account, inbox = accounts.get(name), folders.inbox(model)
            if model.warehouse:
                events += refresh(store, config, model, now)
            if model.has_tables or inbox.glance(model) != glances.get(name):
                events += collect(store, config, model, inbox, now)
                account = _account(store, model)
            if account and account.is_idle(model.digest, now) and is_published(model, account):
                continue
            events += _decide(store, config, model, now)
            publish(store, model)
            expire(store, model, now)
        except CalwatchError as error:
            failures[name] = str(error)
        except Exception as error:
            log.exception("a bug stopped the cycle of model %s", name)
            failures[name] = f"a bug in calwatch ({type(error).__name__}); the log has the details"
    return Cycle(tuple(events), failures, time.perf_counter() - started)


def _account(store: Store, model: Model) -> Account | None:
    with store.read() as connection:
        return models.find(connection, model.name)


def _decide(store: Store, config: Config, model: Model, now: int) -> list[Event]:
    with store.write(model.name) as connection:
        return advance(connection, config, model, open_account(connection, model), now)
