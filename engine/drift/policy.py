"""What the user has asked of detection and repair."""

import math
from dataclasses import dataclass

_WEEKLY = 53.0  # Periods a year.


@dataclass(frozen=True)
class FixedLimits:
    """Fixed limits on the latest `min_rows` or more rows."""

    ece: float | None = None
    base_rate_gap: float | None = None
    min_rows: int = 1000


@dataclass(frozen=True)
class Policy:
    periods_per_year: float
    tolerance: float = 0.1
    """Errors up to this many log-odds are not drift."""
    false_alarms: float = 0.05
    """Per year, all directions together."""
    segments: tuple[tuple[str, ...], ...] = ()
    """Each is one column or a crossing."""
    decision_region: tuple[float, float] | None = None
    repair: bool = True
    repair_segments: tuple[str, ...] = ()
    limits: FixedLimits | None = None
    lag: float = 1.0
    """The periods that a prediction typically takes to come due."""

    @property
    def alarm_level(self) -> float:
        """In nats."""
        return math.log(max(self.periods_per_year, 1.0) / self.false_alarms)

    @property
    def long_periods(self) -> bool:
        """Whether they last a week or more, so that one of a calm stream may be an alarm."""
        return self.periods_per_year < _WEEKLY

    @property
    def watched(self) -> tuple[tuple[str, ...], ...]:
        """A column that may be repaired is always watched."""
        return tuple(dict.fromkeys([*self.segments, *((c,) for c in self.repair_segments)]))
