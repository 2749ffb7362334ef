"""A model that has left the config keeps its data, but no open incident."""

from collections.abc import Mapping

from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.decisions import stored
from calwatch.store import Store, models
from calwatch.store.models import Bookmark


def release_departed(
    store: Store, config: Config, bookmarks: Mapping[str, Bookmark], now: int
) -> list[Event]:
    events = []
    for name, bookmark in bookmarks.items():
        if name in config.models or bookmark.settings is None:
            continue
        model = Model.model_validate({"name": name, "maturity": "0d"})
        with store.write(name) as connection:
            account = models.every(connection)[name]
            dossier = stored.load(connection, model, account, now)
            for version in dossier.tracks:
                summary = "The model has left the config, and is no longer watched."
                dossier.close_incidents(version, "model_removed", summary, now)
            stored.save(connection, dossier, config.alerts, now)
            # Should it come back, its history is met anew, as after a rebuild.
            models.update(connection, name, settings=None, generation=account.generation + 1)
        events += dossier.events
    return events
