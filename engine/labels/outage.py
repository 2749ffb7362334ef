"""A spell in which the feed lacked labels: when it is over, and which cohorts it spoilt."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calwatch.engine.labels.cohorts import LENGTH, Cohorts
from calwatch.engine.labels.thinning import level
from calwatch.engine.logodds import Floats

Cause = Literal["quiet", "thin", "late"]

_LACKING, _LACKING_AT_MOST = 0.6, 0.87
"""A full flow is tested against the outage's own share of it, kept between these two."""
_MENDED = 10.0
"""The log-likelihood ratio for a full flow at which an outage is over."""
_MOST_A_DELIVERY = 4.0
"""What one delivery adds to that at most, so that it takes three. It may take away twice this."""
_FULL = 1.2
"""Times the expected labels. Any more are a backfill, which is no sign that the feed works."""
MADE_UP = 0.12
"""A backfill that lacks a smaller share is within the error of what was owed, and so is whole."""


@dataclass(frozen=True)
class Outage:
    cause: Cause
    start: int
    share: float
    """Of the usual flow, when the outage was found."""
    level: float
    """Positives for each that the raw scores made due, before it."""
    counted: int
    """The latest step in `got` and `owed`."""
    got: float = 0.0
    owed: float = 0.0
    end: int = 0
    """The last step that still lacked labels."""
    owed_by_end: float = 0.0
    mending: float = 0.0
    """The log-likelihood ratio for a full flow since `end`."""

    @classmethod
    def since(
        cls,
        cause: Cause,
        start: int,
        share: float,
        cohorts: Cohorts,
        curve: Floats | None,
    ) -> Self:
        usual = 0.0 if curve is None else level(*cohorts.flow(curve), cohorts.index(start))
        return cls(cause, start, share, usual, counted=start - 1, end=start - 1)

    @property
    def mended(self) -> bool:
        return self.mending >= _MENDED

    @property
    def lost(self) -> float:
        """The share of the outage's positives that has not come since."""
        if not self.owed_by_end:
            return 1.0
        lost = min((self.owed - self.got) / self.owed_by_end, 1.0)
        return lost if lost > MADE_UP else 0.0

    def followed(self, cohorts: Cohorts, curve: Floats) -> Self:
        """Take in the deliveries up to the newest step."""
        got, owed = cohorts.flow(curve)
        owed = owed * self.level
        overdue = cohorts.overdue * (len(curve) > cohorts.maturity)
        outage, first = self, max(cohorts.index(self.counted) + 1, 0)
        for last in (first + np.flatnonzero(cohorts.delivered[first:])).tolist():
            steps = slice(first, last + 1)
            came, due = float((got + overdue)[steps].sum()), float(owed[steps].sum())
            step = cohorts.newest - (LENGTH - 1 - last)
            outage, first = outage._after(step, came, due), last + 1
        return outage

    def spoilt(self, cohorts: Cohorts, curve: Floats) -> Floats:
        """The share of each cohort's positives that fell due within the outage."""
        return cohorts.shares(curve, self.end) - cohorts.shares(curve, self.start - 1)

    def _after(self, step: int, got: float, owed: float) -> Self:
        lacking = min(max(_LACKING, self.share), _LACKING_AT_MOST)
        gain = min(got, _FULL * owed) * -np.log(lacking) - owed * (1.0 - lacking)
        mending = self.mending + float(np.clip(gain, -2.0 * _MOST_A_DELIVERY, _MOST_A_DELIVERY))
        now = replace(self, counted=step, got=self.got + got, owed=self.owed + owed)
        if mending > 0.0 and step > self.start and self.owed_by_end:
            return replace(now, mending=mending)
        return replace(now, end=step, owed_by_end=now.owed, mending=0.0)
