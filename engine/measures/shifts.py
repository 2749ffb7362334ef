"""Whether rows show their probabilities to be off by more than a tolerance, in log-odds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from calwatch.engine.measures.figures import Figures
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.measures.segments import Region
from calwatch.engine.outcomes import Segment

Outcome = Literal["ok", "too_low", "too_high", "too_few"]

_UNBOUNDED = 30.0
"""Log-odds that stand for an end of an interval that the rows do not bound."""
_LEAST_EVENNESS = 0.05
"""Keeps an interval finite where nearly every probability is close to 0 or 1."""
_HALVINGS = 30
"""Enough to find a bound to within 1e-7 log-odds."""


@dataclass(frozen=True)
class Part:
    """Some of the rows: a segment's, within a range of probability if there is one."""

    segment: Segment
    band: Region | None
    figures: Figures


@dataclass(frozen=True)
class ShiftTest(Part):
    """The log-odds by which a part's outcomes exceed its probabilities lie in [low, high]."""

    low: float
    high: float
    outcome: Outcome
    """`too_low` and `too_high` are said of the probabilities."""

    @property
    def shown(self) -> bool:
        """Whether the rows show an error beyond the tolerance."""
        return self.outcome in ("too_low", "too_high")

    @property
    def least(self) -> float:
        """The smallest error that fits the rows."""
        return max(self.low, -self.high, 0.0)


def judge(
    parts: Sequence[Part], tolerance: float, risk: float, precision: float
) -> list[ShiftTest]:
    """Test every part, with one chance `risk` of a false alarm among them all.

    A part that shows no error is `ok` only if it has the rows to measure its error to within
    `precision`, at 95%.
    """
    z = -NormalDist().inv_cdf(risk / (2 * max(len(parts), 1)))
    shifts = []
    for part in parts:
        low, high = _bounds(part.figures, z)
        outcome: Outcome = "ok" if part.figures.information >= (Z95 / precision) ** 2 else "too_few"
        if low > tolerance or high < -tolerance:
            outcome = "too_low" if low > tolerance else "too_high"
        shifts.append(ShiftTest(part.segment, part.band, part.figures, low, high, outcome))
    return shifts


def _bounds(figures: Figures, z: float) -> tuple[float, float]:
    """A likelihood-ratio interval, which unlike Wald's holds for few positives or none."""
    if figures.mean_probability is None or figures.observed_rate is None:
        return -_UNBOUNDED, _UNBOUNDED
    n, rate = figures.equivalent_n or figures.n, figures.observed_rate
    p = min(max(figures.mean_probability, 1e-9), 1 - 1e-9)
    # The outcomes' variance, as a share of a binomial's at the mean probability. Unequal
    # probabilities lower it, and a shift of the log-odds moves their mean by that much less.
    evenness = min(max(figures.information / (n * p * (1 - p)), _LEAST_EVENNESS), 1.0)
    if not figures.information:
        evenness = 1.0
    limit = z * z / 2 * evenness / n
    low = _lowest(rate - 0.5 / n, limit)
    high = -_lowest(1 - rate - 0.5 / n, limit)
    centre = math.log(p / (1 - p))
    return max((low - centre) / evenness, -_UNBOUNDED), min((high - centre) / evenness, _UNBOUNDED)


def _lowest(rate: float, limit: float) -> float:
    """The least log-odds whose Kullback-Leibler divergence from `rate` is within `limit`."""
    if rate <= 0:
        return -math.inf
    entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)
    outside, inside = -2 * _UNBOUNDED, math.log(rate / (1 - rate))
    for _ in range(_HALVINGS):
        middle = (outside + inside) / 2
        if math.log1p(math.exp(middle)) - rate * middle - entropy > limit:
            outside = middle
        else:
            inside = middle
    return inside
