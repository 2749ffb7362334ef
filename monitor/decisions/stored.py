"""A dossier in the store."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from calwatch.certificates import ledger
from calwatch.config import Model, Route
from calwatch.decisions.dossier import Dossier
from calwatch.decisions.track import Track
from calwatch.engine.calibrator import Calibrator
from calwatch.store import events, models, registry
from calwatch.store.models import ModelRecord
from calwatch.store.schema import tracks


@dataclass(frozen=True)
class StoredLedger:
    connection: Connection
    model: str
    now: int

    def impact(self, version: str, calibrator: Calibrator) -> ledger.Impact | None:
        impact = ledger.impact(self.connection, self.model, version, calibrator, self.now)
        return impact if impact.live else None

    def recheck(self, version: str, calibrator: Calibrator) -> ledger.Impact | None:
        impact = ledger.recheck(self.connection, self.model, version, calibrator, self.now)
        return impact if impact.live else None


def load(connection: Connection, model: Model, record: ModelRecord, now: int) -> Dossier:
    return Dossier(
        model,
        entries=registry.entries(connection, model.name),
        tracks={track.version: track for track in _tracks(connection, record, current=True)},
        in_service=record.version,
        paused=record.paused,
        ledger=StoredLedger(connection, model.name, now),
        generation=record.generation,
    )


def former_tracks(connection: Connection, record: ModelRecord) -> list[Track]:
    """The tracks from before the history was last met anew."""
    return _tracks(connection, record, current=False)


def save(connection: Connection, dossier: Dossier, routes: Sequence[Route], now: int) -> None:
    name = dossier.model.name
    for entry in dossier.entries[registry.count(connection, name) :]:
        registry.append(connection, entry)
    for version, track in dossier.tracks.items():
        connection.execute(
            tracks.delete().where(tracks.c.model == name, tracks.c.version == version)
        )
        key = {"model": name, "version": version, "generation": dossier.generation}
        connection.execute(tracks.insert(), key | {"track": track.to_dict()})
    events.record(connection, dossier.events, routes, now)
    models.update(connection, name, paused=dossier.paused)


def drop_former_tracks(connection: Connection, model: str, generation: int) -> None:
    connection.execute(
        tracks.delete().where(tracks.c.model == model, tracks.c.generation != generation)
    )


def _tracks(connection: Connection, record: ModelRecord, current: bool) -> list[Track]:
    same = tracks.c.generation == record.generation
    query = select(tracks.c.track).where(tracks.c.model == record.name, same if current else ~same)
    found = [Track.from_dict(stored) for stored in connection.scalars(query)]
    return sorted(found, key=lambda track: (track.first, track.version))
