"""The user's own limits on ECE and the base-rate gap."""

from dataclasses import dataclass
from typing import Literal

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.measures import measure_sums
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PeriodNumber

_CLEAR = 0.8  # Of its limit. A figure above this may only be hovering.
_IF_CLEAR, _IF_HOVERING = 3, 8  # Windows of `min_rows` within the limit that end a breach.


@dataclass(frozen=True)
class LimitReading:
    name: Literal["base_rate_gap", "ece"]
    value: float
    limit: float
    rows: int
    first_period: PeriodNumber

    @property
    def share(self) -> float:
        return abs(self.value) / max(self.limit, 1e-12)


def breach(
    now: DuePeriod, calibrator: Calibrator, changed: PeriodNumber | None
) -> LimitReading | None:
    reading = _worst(now, calibrator, changed)
    return reading if reading and reading.share > 1.0 else None


def recovery(now: DuePeriod, calibrator: Calibrator, changed: PeriodNumber | None) -> float:
    """How far this period goes towards ending a breach: 1 is all the way."""
    reading = _worst(now, calibrator, changed)
    if reading is None:
        return float(now.policy.limits is None)
    if reading.share > 1.0:
        return -1.0
    # Windows overlap when one period has too few rows, and then say less that is new.
    new = float(now.population.logged.sum()) / reading.rows
    return new / (_IF_CLEAR if reading.share < _CLEAR else _IF_HOVERING)


def _worst(
    now: DuePeriod, calibrator: Calibrator, changed: PeriodNumber | None
) -> LimitReading | None:
    """The figure nearest to its limit, on the fewest whole periods that have enough rows."""
    limits = now.policy.limits
    if limits is None:
        return None
    parts, count = [], 0
    for period in (p for p in reversed(now.seen) if changed is None or p > changed):
        if len(sums := now.logged(period)):
            parts.append(sums.under(calibrator))
        count += int(sums.logged.sum())
        if count >= max(limits.min_rows, 1):
            break
    else:
        return None
    latest = Outcomes.concatenate(parts)
    found = measure_sums(latest, latest.probability)[0].figures
    readings = []
    if limits.base_rate_gap is not None and found.gap is not None:
        readings += [LimitReading("base_rate_gap", found.gap, limits.base_rate_gap, count, period)]
    if limits.ece is not None and found.ece is not None:
        readings += [LimitReading("ece", found.ece, limits.ece, count, period)]
    return max(readings, key=lambda reading: reading.share, default=None)
