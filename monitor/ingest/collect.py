"""A cycle's first step: bringing a model's rows and roll-ups up to date."""

from collections import ChainMap
from typing import Any

from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.ingest import first_rows
from calwatch.ingest.intake import MEMORY
from calwatch.ingest.notices import tell, tell_set_aside
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.saving import save
from calwatch.ingest.sources.arrivals import Arrivals
from calwatch.ingest.sources.inbox import Inbox
from calwatch.store import Store, marks, models


def collect(store: Store, config: Config, model: Model, inbox: Inbox, now: int) -> list[Event]:
    """Store the new rows, their events and the marks of how far they go, in one transaction."""
    with store.read() as connection:
        read: ChainMap[str, Any] = ChainMap({}, marks.of(connection, model.name))
    with Arrivals(model, read, now, store, MEMORY) as arrivals:
        if not model.warehouse:
            arrivals.read_rows(inbox)
        arrivals.read_certificates(store, inbox)
        glance = None if arrivals.waiting else inbox.digest(model)
        for key, mark in {marks.INBOX: glance, marks.UNREAD: arrivals.unread or None}.items():
            if mark != read.get(key):
                read[key] = mark
        if not read.maps[0]:
            return []
        first = first_rows.prepare(store, arrivals.intake, now) if arrivals.has_rows else None
        with store.write(model.name) as connection:
            if first:
                first.save(connection, open_model(connection, model), now)
            elif arrivals.has_rows:
                save(connection, arrivals.intake, open_model(connection, model), now)
            if marks.UNREAD in read.maps[0]:
                models.update(connection, model.name, wake_at=None)
            marks.put(connection, model.name, read.maps[0])
            told = tell(connection, config, model, arrivals.notices, now)
            return told + tell_set_aside(connection, config, model, now)
