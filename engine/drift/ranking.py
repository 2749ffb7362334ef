"""Whether scores still rank outcomes. No monotone map can repair those that do not."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from calwatch.engine.drift.likelihood import loss_given_shocks, mean
from calwatch.engine.outcomes import Outcomes, Segment

_FALLING = -0.3  # A slope. Scores that have only stopped ranking stay above it.
_LIKELY, _SURE = 2.0, 5.0  # Standard errors. Ranking is tested in many segments and periods.
_DRIFT_VARIANCE = 1.0  # Squared log-odds. A drift of several log-odds is hardly credible.
_MIRROR_VARIANCE = 0.25  # Squared log-odds. One minus the score need be only roughly calibrated.


@dataclass(frozen=True)
class RankTest:
    slope: float
    """Roughly, the outcomes' log-odds per log-odds of the raw score."""
    sigmas: float
    """The slope in standard errors."""

    @classmethod
    def of(cls, periods: Iterable[Outcomes], segment: Segment = ()) -> "RankTest":
        """Rows are compared within their period, as the base rate may differ between periods."""
        score = information = 0.0
        for sums in periods:
            member = sums.inside(segment)
            rows, positives = member * sums.rows, member * sums.positives
            if rows.sum() > 0.0:
                centred, rate = sums.logit - mean(sums.logit, rows), positives.sum() / rows.sum()
                score += float(positives @ centred)
                information += float(rate * (1.0 - rate) * (rows @ centred**2))
        if information < 1e-6:
            return cls(0.0, 0.0)
        return cls(score / information, score / math.sqrt(information))

    @property
    def inverted(self) -> bool:
        return self.slope < _FALLING and self.sigmas < -_SURE

    @property
    def suspect(self) -> bool:
        return self.slope < _FALLING and self.sigmas < -_LIKELY

    @property
    def forwards(self) -> bool:
        return self.sigmas > _LIKELY


def mirror_gain(sums: Outcomes) -> float:
    """By how many nats one minus the score beats the score, each with a plausible offset."""
    drifted = loss_given_shocks(sums, sums.logit, _DRIFT_VARIANCE)
    return drifted - loss_given_shocks(sums, -sums.logit, _MIRROR_VARIANCE)


def separated(sums: Outcomes) -> bool:
    """Whether one threshold tells the outcomes apart, so that a fit would run off to infinity."""
    positive, negative = sums.logit[sums.positives > 0], sums.logit[sums.positives < sums.rows]
    return not (len(positive) and len(negative)) or bool(negative.max() < positive.min())
