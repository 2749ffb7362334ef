"""What the decisions on one model version carry from one period to the next."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from calwatch.core.events import Event
from calwatch.engine.drift import DriftState, storage
from calwatch.engine.labels import storage as label_storage
from calwatch.engine.labels.state import LabelState


class Totals(NamedTuple):
    """A due period's rows and positives, with the labels known by the end of the period `as_of`."""

    period: int
    as_of: int
    rows: int
    positives: int


@dataclass
class LineState:
    version: str
    drift: DriftState
    first: int
    """The period of the version's first prediction."""
    last: int
    """The latest period in which it made predictions."""
    closed: int
    """The latest period whose end has been dealt with."""
    judged: int
    """The latest due period that has been judged, or passed over for good."""
    evidence_to: int | None = None
    """The latest due period that held evidence."""
    changed: int | None = None
    """The due time up to which rows had been judged when the calibrator last changed."""
    labels: LabelState = field(default_factory=LabelState)
    incidents: dict[str, Event] = field(default_factory=dict)
    """The open ones by key, each as the event that opened it."""
    waiting: str | None = None
    """The fingerprint of the challenger that has been announced as awaiting approval."""
    totals: tuple[Totals, ...] = ()
    """Of the latest judged periods, as they were when they were judged."""

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "drift": storage.dump(self.drift),
            "labels": label_storage.dump(self.labels),
            "incidents": {key: event.to_dict() for key, event in self.incidents.items()},
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Schema 0001 called the drift state `watch`, and that of the labels `feed`."""
        parts: dict[str, Any] = {
            "drift": storage.load(stored.get("drift") or stored["watch"]),
            "labels": label_storage.load(stored.get("labels") or stored["feed"]),
            "incidents": {key: Event.from_dict(body) for key, body in stored["incidents"].items()},
            "totals": tuple(Totals(*each) for each in stored.get("totals", ())),
        }
        known = {each.name for each in fields(cls)}
        return cls(**{name: stored[name] for name in known & stored.keys()} | parts)
