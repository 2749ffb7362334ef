"""Whether scores still rank outcomes. No monotone map can repair those that do not."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from calwatch.engine.drift.likelihood import loss_given_shocks, mean
from calwatch.engine.drift.window import inside
from calwatch.engine.sums import Segment, Sums


@dataclass(frozen=True)
class Ranking:
    slope: float
    """Roughly, the outcomes' log-odds per log-odds of the raw score."""
    sigmas: float
    """The slope in standard errors."""

    @classmethod
    def of(cls, periods: Iterable[Sums], segment: Segment = ()) -> "Ranking":
        """Rows are compared within their period, as the base rate may differ between periods."""
        score = information = 0.0
        for sums in periods:
            member = inside(sums, segment)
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
        return self.slope < -0.3 and self.sigmas < -5.0

    @property
    def suspect(self) -> bool:
        return self.slope < -0.3 and self.sigmas < -2.0


def mirror_gain(sums: Sums) -> float:
    """By how many nats one minus the score beats the score with any offset."""
    return loss_given_shocks(sums, sums.logit, 100.0) - loss_given_shocks(sums, -sums.logit, 0.05)


def separated(sums: Sums) -> bool:
    """Whether one threshold tells the outcomes apart, so that a fit would run off to infinity."""
    positive, negative = sums.logit[sums.positives > 0], sums.logit[sums.positives < sums.rows]
    return not (len(positive) and len(negative)) or bool(negative.max() < positive.min())
