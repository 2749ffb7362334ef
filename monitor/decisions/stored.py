"""A model's state in the store."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from calwatch.certificates import ledger
from calwatch.config import Model, Route
from calwatch.core.times import Instant
from calwatch.decisions.line_state import LineState
from calwatch.decisions.model_state import ModelState
from calwatch.engine.calibrator import Calibrator
from calwatch.store import events, models, registry
from calwatch.store.models import ModelRecord
from calwatch.store.schema import tracks

_HANDED_OVER = 10_000
"""A line is kept under its latest version, so it may lie under any of this many before it."""


@dataclass(frozen=True)
class StoredLedger:
    connection: Connection
    model: str
    now: Instant

    def impact(self, version: str, calibrator: Calibrator) -> ledger.Impact | None:
        impact = ledger.impact(self.connection, self.model, version, calibrator, self.now)
        return impact if impact.live else None

    def recheck(self, version: str, calibrator: Calibrator) -> ledger.Impact | None:
        impact = ledger.recheck(self.connection, self.model, version, calibrator, self.now)
        return impact if impact.live else None


def load(
    connection: Connection, model: Model, record: ModelRecord, now: Instant, retired: bool = False
) -> ModelState:
    """Retired lines are left out unless they are asked for, so that they cost a cycle nothing."""
    return ModelState(
        model,
        entries=registry.entries(connection, model.name),
        lines={
            line.version: line for line in _lines(connection, record, current=True, retired=retired)
        },
        in_service=record.version,
        paused=record.paused,
        ledger=StoredLedger(connection, model.name, now),
        generation=record.generation,
    )


def former_lines(connection: Connection, record: ModelRecord) -> list[LineState]:
    """The lines from before the history was last met anew."""
    return _lines(connection, record, current=False)


def save(connection: Connection, state: ModelState, routes: Sequence[Route], now: Instant) -> None:
    name = state.model.name
    for entry in state.entries[registry.count(connection, name) :]:
        registry.append(connection, entry)
    for version, line in state.lines.items():
        connection.execute(
            tracks.delete().where(
                tracks.c.model == name, tracks.c.version.in_(line.versions[-_HANDED_OVER:])
            )
        )
        key = {"model": name, "version": version, "generation": state.generation}
        connection.execute(tracks.insert(), key | {"track": line.to_dict()})
    events.record(connection, state.events, routes, now)
    models.update(connection, name, paused=state.paused)


def drop_former_lines(connection: Connection, model: str, generation: int) -> None:
    connection.execute(
        tracks.delete().where(tracks.c.model == model, tracks.c.generation != generation)
    )


def _lines(
    connection: Connection, record: ModelRecord, current: bool, retired: bool = False
) -> list[LineState]:
    same = tracks.c.generation == record.generation
    query = select(tracks.c.track).where(tracks.c.model == record.name, same if current else ~same)
    if not retired:
        query = query.where(tracks.c.track["retired"].as_boolean().is_not(True))
    found = [LineState.from_dict(stored) for stored in connection.scalars(query)]
    return sorted(found, key=lambda line: (line.first, line.version))
