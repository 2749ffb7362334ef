"""Events: the audit trail, and the body of every alert."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from calwatch.core.findings import Finding, Kind
from calwatch.core.times import Instant, Period, instant, iso
from calwatch.engine.outcomes import Segment
from calwatch.engine.periods import PeriodNumber


@dataclass(frozen=True)
class Event:
    id: str
    time: Instant
    model: str
    kind: Kind
    segment: Segment
    version: str
    cause: str
    summary: str
    onset: Instant | None = None
    incident: str | None = None
    """The key of the incident that this event opens or, if it is `resolved`, closes."""
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def resolves(self) -> str | None:
        """For a `resolved` event, the id of the event whose incident it closes."""
        return self.details.get("resolves")

    def resolved_by(self, finding: Finding) -> Finding:
        """The finding, tied to the incident that this event opened."""
        details = {**finding.details, "resolves": self.id, "resolves_kind": self.kind}
        return replace(finding, incident=self.incident, details=details)

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: the fields above, with the details beside them."""
        core = {
            "id": self.id,
            "time": iso(self.time),
            "model": self.model,
            "kind": self.kind,
            "segment": segment_dict(self.segment),
            "version": self.version or None,
            "cause": self.cause,
            "summary": self.summary,
            "onset": None if self.onset is None else iso(self.onset),
            "incident": self.incident,
        }
        return core | {key: value for key, value in self.details.items() if key not in core}

    @classmethod
    def from_dict(cls, body: Mapping[str, Any]) -> Self:
        core = {f.name: body[f.name] for f in fields(cls) if f.name != "details"}
        parsed: dict[str, Any] = {
            "time": instant(body["time"]),
            "segment": tuple((column, value or "") for column, value in body["segment"].items()),
            "version": body["version"] or "",
            "onset": body["onset"] and instant(body["onset"]),
            "details": {key: value for key, value in body.items() if key not in core},
        }
        return cls(**core | parsed)


def segment_dict(segment: Segment) -> dict[str, str | None]:
    return {column: value or None for column, value in segment}


def segment_label(segment: Segment) -> str:
    """For a metric, an alert's title or a log line, where it must be easy to match."""
    return ", ".join(f"{column}={value or '(missing)'}" for column, value in segment) or "all rows"


def event_from(
    finding: Finding,
    model: str,
    version: str,
    period: Period,
    time: Instant,
    occasion: object = None,
) -> Event:
    """Date a finding. `occasion` tells apart like findings of one time."""
    identity = [model, version, finding.kind, finding.segment, time, finding.cause, occasion]
    return Event(
        id=hashlib.sha256(json.dumps([*identity, finding.incident]).encode()).hexdigest()[:20],
        time=time,
        model=model,
        kind=finding.kind,
        segment=finding.segment,
        version=version,
        cause=finding.cause,
        summary=finding.summary,
        onset=None if finding.onset is None else period.start(finding.onset),
        incident=finding.incident,
        details=dated(finding.details, period),
    )


def dated(details: Any, period: Period) -> Any:
    """Replace each period number, under a key `x_period`, by its start time under `x`."""
    if isinstance(details, list | tuple):
        return [dated(item, period) for item in details]
    if not isinstance(details, Mapping):
        return details
    result = {}
    for key, value in details.items():
        if key.endswith("_period") and type(value) is int:
            result[key.removesuffix("_period")] = iso(period.start(PeriodNumber(value)))
        else:
            result[key] = dated(value, period)
    return result
