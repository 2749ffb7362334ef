"""Where each model stands. It reads what the last cycle stored, and computes nothing."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from calwatch.certificates import ledger
from calwatch.config import Config
from calwatch.engine.certificates.verdicts import Status
from calwatch.events import Event
from calwatch.store import events, models
from calwatch.store.models import Account
from calwatch.times import iso

_BEFORE_ANY_CYCLE: dict[str, Any] = {
    "state": "waiting",
    "version": None,
    "calibrator": None,
    "description": None,
    "promotions": 0,
    "versions": [],
}


@dataclass(frozen=True)
class ModelStatus:
    account: Account
    incidents: tuple[Event, ...]
    certificates: dict[Status, int]
    """The live ones, by verdict."""

    @property
    def summary(self) -> dict[str, Any]:
        """See `judging.summary.Summary`."""
        return self.account.summary or _BEFORE_ANY_CYCLE

    def to_dict(self) -> dict[str, Any]:
        account = self.account
        return {
            "predictions": account.predictions,
            "labels": account.labels,
            "unmatched_labels": account.unmatched,
            "set_aside": account.set_aside,
            **self.summary,
            "paused": account.paused,
            "looked_at": None if account.judged_at is None else iso(account.judged_at),
            "incidents": [event.to_dict() for event in self.incidents],
            "certificates": self.certificates,
        }


def status(connection: Connection, config: Config, now: int) -> dict[str, ModelStatus]:
    accounts = models.every(connection)
    incidents = events.open_incidents(connection)
    return {
        name: ModelStatus(
            accounts.get(name) or Account(name, 0, {}, {}),
            tuple(event for event in incidents if event.model == name),
            ledger.counts(connection, name, now),
        )
        for name in config.models
    }
