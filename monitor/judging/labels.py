"""Whether the labels can be trusted, and how far they have come."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.findings import Finding
from calwatch.rollups.history import History
from calwatch.store.registry import Entry


@dataclass(frozen=True)
class Feed:
    def distrusts(self, period: int) -> bool:
        """Whether the labels of a due period are unfit to be evidence."""
        return False

    @property
    def holds_repairs(self) -> bool:
        return False

    def to_dict(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls()


@dataclass(frozen=True)
class Review:
    feed: Feed
    ready: int | None
    """The latest due period that the labels have demonstrably reached."""
    findings: tuple[Finding, ...] = ()


def review(
    feed: Feed, history: History, version: str, period: int, entries: Sequence[Entry]
) -> Review:
    """Look at the labels as they stood at the end of a period."""
    if history.model.unlabelled == "negative":
        return Review(feed, next(reversed(history.periods("arrivals", last=period)), None))
    return Review(feed, period if len(history.evidence(version, period, period)) else None)


def describe(
    feed: Feed, history: History, version: str, period: int, calibrator: Calibrator
) -> dict[str, Any]:
    """The labels and the scores as they stood at the end of a period; None where unknown."""
    keys = ("coverage", "coverage_by_bucket", "lag_seconds", "late_share", "delay_curve")
    return dict.fromkeys((*keys, "score_shift"))
