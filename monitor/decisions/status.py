"""Where each model stands. It reads what the last cycle stored, and computes nothing."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from calwatch.certificates import ledger
from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.core.times import iso
from calwatch.decisions.state import ModelVerdict, with_sources
from calwatch.engine.certificates.verdicts import Status
from calwatch.errors import InputError
from calwatch.store import events, models
from calwatch.store.models import ModelRecord


@dataclass(frozen=True)
class ModelStatus:
    model: Model
    record: ModelRecord
    incidents: tuple[Event, ...]
    certificates: dict[Status, int]
    """The live ones, by verdict."""
    overdue: bool
    verdict: ModelVerdict

    @property
    def summary(self) -> dict[str, Any]:
        """See `decisions.summary.Summary`."""
        if self.record.summary:
            return self.record.summary
        summary: dict[str, Any] = dict.fromkeys(("version", "calibrator", "description"))
        with suppress(InputError):  # the cycle reports a file that cannot be read
            start = self.model.starting_calibrator().calibrator
            summary |= {"calibrator": start.fingerprint(), "description": start.describe()}
        return {**summary, "promotions": 0, "versions": []}

    def to_dict(self) -> dict[str, Any]:
        record = self.record
        return {
            "predictions": record.predictions,
            "labels": record.labels,
            "unmatched_labels": record.unmatched,
            "set_aside": record.set_aside,
            **self.summary,
            **self.verdict._asdict(),
            "paused": record.paused,
            "looked_at": None if record.judged_at is None else iso(record.judged_at),
            "overdue": self.overdue,
            "incidents": [event.to_dict() for event in self.incidents],
            "certificates": self.certificates,
        }


def status(
    connection: Connection, config: Config, now: int, only: str | None = None
) -> dict[str, ModelStatus]:
    records = models.every(connection)
    incidents = events.open_incidents(connection, only)
    found = {}
    for name in [only] if only else config.models:
        record = records.get(name) or ModelRecord(name, 0, {}, {})
        own, summary = tuple(e for e in incidents if e.model == name), record.summary or {}
        judged = ModelVerdict(summary.get("state", "waiting"), summary.get("cause"))
        found[name] = ModelStatus(
            config.models[name],
            record,
            own,
            ledger.counts(connection, name, now),
            record.is_overdue(config.every, now),
            with_sources(connection, name, judged, own),
        )
    return found
