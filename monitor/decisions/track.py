"""What the decisions on one model version carry from one period to the next."""

from dataclasses import dataclass, field
from typing import Any, Self

from calwatch.core.events import Event
from calwatch.decisions.labels import Feed
from calwatch.engine.drift import Watch


@dataclass
class Track:
    version: str
    watch: Watch
    first: int
    """The period of the version's first prediction."""
    last: int
    """The latest period in which it made predictions."""
    closed: int
    """The latest period whose end has been dealt with."""
    judged: int
    """The latest due period that has been judged, or passed over for good."""
    traffic: float = 0.0
    """Its latest predictions, with earlier ones counting for less and less."""
    evidence_to: int | None = None
    """The latest due period that held evidence."""
    changed: int | None = None
    """The due time up to which rows had been judged when the calibrator last changed."""
    feed: Feed = field(default_factory=Feed)
    incidents: dict[str, Event] = field(default_factory=dict)
    """The open ones by key, each as the event that opened it."""
    waiting: str | None = None
    """The fingerprint of the challenger that has been announced as awaiting approval."""

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "watch": self.watch.to_dict(),
            "feed": self.feed.to_dict(),
            "incidents": {key: event.to_dict() for key, event in self.incidents.items()},
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "watch": Watch.from_dict(stored["watch"]),
            "feed": Feed.from_dict(stored["feed"]),
            "incidents": {key: Event.from_dict(body) for key, body in stored["incidents"].items()},
        }
        return cls(**stored | parts)
