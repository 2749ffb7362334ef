"""The front page: every model, from what the last cycle stored."""

from dataclasses import dataclass
from typing import Self

from sqlalchemy import Connection

from calwatch.config import Config
from calwatch.core.events import Event
from calwatch.core.times import Instant
from calwatch.core.wording import count
from calwatch.decisions.status import ModelStatus, status
from calwatch.decisions.summary import stored_figures
from calwatch.decisions.verdicts import WORST_FIRST, State
from calwatch.engine.measures import Figures
from calwatch.store import events

_LATEST = 12
"""The events that it lists."""


@dataclass(frozen=True)
class ModelRow:
    name: str
    status: ModelStatus
    version: str | None
    """One that drifts, or else the one in service."""
    recent: Figures | None
    """That version's figures over all its recent rows."""

    @property
    def state(self) -> State:
        return self.status.verdict.state

    @property
    def challenged(self) -> bool:
        return any(version.challenger for version in self.status.summary.versions)


@dataclass(frozen=True)
class Overview:
    models: list[ModelRow]
    events: list[Event]

    @classmethod
    def load(cls, connection: Connection, config: Config, now: Instant) -> Self:
        rows = []
        for name, model in status(connection, config, now).items():
            drifting = [event.version or None for event in model.incidents if event.kind == "drift"]
            version = model.summary.version
            version = drifting[0] if drifting and version not in drifting else version
            figures = (f for f in stored_figures(connection, name) if f.version == version)
            recent = next((each.segments[0] for each in figures if each.segments), None)
            rows.append(ModelRow(name, model, version, recent))
        rows.sort(key=lambda row: WORST_FIRST.index(row.state))
        latest = events.search(connection, limit=_LATEST)
        return cls(rows, sorted(latest, key=lambda event: event.time))

    @property
    def state(self) -> str:
        worst = self.models[0].state if self.models else "waiting"
        return "warning" if worst != "drift" and self._needing_attention else worst

    @property
    def headline(self) -> str:
        if not self.models:
            return "No model is configured."
        if needy := self._needing_attention:
            return (
                f"{needy} of {count(len(self.models), 'model')} need{'s' * (needy == 1)} attention."
            )
        if waiting := sum(row.state == "waiting" for row in self.models):
            return f"No alarm is open. It is too early to judge {count(waiting, 'model')}."
        return "No alarm is open."

    @property
    def _needing_attention(self) -> int:
        calm = ("ok", "waiting")
        return sum(g.state not in calm or g.challenged or g.status.overdue for g in self.models)
