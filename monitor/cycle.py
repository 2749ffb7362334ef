"""One cycle: sources -> store -> roll-ups -> decisions -> events and published calibrators."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.core.times import clock
from calwatch.decisions.advance import advance
from calwatch.decisions.departure import release_departed
from calwatch.decisions.publishing import is_published, publish
from calwatch.errors import CalwatchError
from calwatch.ingest.account import open_account
from calwatch.ingest.collect import collect
from calwatch.ingest.expiry import expire
from calwatch.ingest.sources.inbox import Folders
from calwatch.ingest.warehouse.refresh import refresh
from calwatch.store import Store, models
from calwatch.store.models import Bookmark

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cycle:
    events: tuple[Event, ...]
    failures: Mapping[str, str]
    """Why a model could not be brought up to date, by its name."""
    seconds: float


def run_cycle(store: Store, config: Config, at: int | None = None) -> Cycle:
    """Bring every model up to the present, or a time. One's failure leaves the others running."""
    started, now = time.perf_counter(), clock() if at is None else at
    with store.read() as connection:
        bookmarks = models.bookmarks(connection)
    events, failures = release_departed(store, config, bookmarks, now), {}
    folders = Folders(config)
    for name, model in config.models.items():
        try:
            bookmark, inbox = bookmarks.get(name, Bookmark()), folders.inbox(model)
            if model.warehouse:
                events += refresh(store, config, model, now)
            if model.has_tables or inbox.glance(model) != bookmark.glance:
                events += collect(store, config, model, inbox, now)
                bookmark = _bookmark(store, model)
            if bookmark.is_idle(model.digest, now) and is_published(model, bookmark):
                continue
            events += _decide(store, config, model, now, live=at is None)
            publish(store, model)
            expire(store, model, now)
        except CalwatchError as error:
            failures[name] = str(error)
        except Exception as error:
            log.exception("a bug stopped the cycle of model %s", name)
            failures[name] = f"a bug in calwatch ({type(error).__name__}); the log has the details"
    return Cycle(tuple(events), failures, time.perf_counter() - started)


def _bookmark(store: Store, model: Model) -> Bookmark:
    with store.read() as connection:
        return models.bookmarks(connection, model.name).get(model.name, Bookmark())


def _decide(store: Store, config: Config, model: Model, now: int, live: bool) -> list[Event]:
    with store.write(model.name) as connection:
        return advance(connection, config, model, open_account(connection, model), now, live)
