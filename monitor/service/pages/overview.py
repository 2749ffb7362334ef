"""All models at a glance, from what the last cycle stored."""

from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Connection

from calwatch.config import Config
from calwatch.core.events import Event
from calwatch.core.wording import count
from calwatch.decisions.status import ModelStatus, status
from calwatch.store import events, models

_WORST_FIRST = ("drift", "no_data", "warning", "ok", "waiting")
_LATEST = 12


@dataclass(frozen=True)
class Glance:
    name: str
    status: ModelStatus
    recent: dict[str, Any] | None
    """The current version's figures over all its recent rows."""

    @property
    def state(self) -> str:
        return str(self.status.summary["state"])

    @property
    def challenged(self) -> bool:
        return any(version["challenger"] for version in self.status.summary["versions"])


@dataclass(frozen=True)
class Overview:
    models: list[Glance]
    events: list[Event]

    @classmethod
    def load(cls, connection: Connection, config: Config, now: int) -> Self:
        glances = []
        for name, model in status(connection, config, now).items():
            version = model.summary["version"]
            figures = (f for f in models.figures(connection, name) if f["version"] == version)
            recent = next((each["segments"][0] for each in figures if each["segments"]), None)
            glances.append(Glance(name, model, recent))
        glances.sort(key=lambda glance: _WORST_FIRST.index(glance.state))
        latest = events.search(connection, limit=_LATEST)
        return cls(glances, sorted(latest, key=lambda event: event.time))

    @property
    def state(self) -> str:
        worst = self.models[0].state if self.models else "waiting"
        return "warning" if worst != "drift" and self._needy else worst

    @property
    def headline(self) -> str:
        if not self.models:
            return "No model is configured."
        if needy := self._needy:
            return (
                f"{needy} of {count(len(self.models), 'model')} need{'s' * (needy == 1)} attention."
            )
        if waiting := sum(glance.state == "waiting" for glance in self.models):
            return f"No alarm is open. It is too early to judge {count(waiting, 'model')}."
        return "No alarm is open."

    @property
    def _needy(self) -> int:
        calm = ("ok", "waiting")
        return sum(g.state not in calm or g.challenged or g.status.overdue for g in self.models)
