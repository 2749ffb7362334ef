"""Whether scores still rank outcomes. No monotone map can repair those that do not."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.drift.likelihood import mean
from calwatch.engine.sums import Sums


@dataclass(frozen=True)
class Ranking:
    slope: float
    """Roughly, the outcomes' log-odds per log-odds of the raw score."""
    sigmas: float
    """The slope in standard errors."""

    @classmethod
    def of(cls, sums: Sums) -> "Ranking":
        if not len(sums):
            return cls(0.0, 0.0)
        centred = sums.logit - mean(sums.logit, sums.rows)
        rate = sums.positives.sum() / sums.rows.sum()
        information = rate * (1.0 - rate) * (sums.rows @ centred**2)
        if information < 1e-6:
            return cls(0.0, 0.0)
        score = float(sums.positives @ centred)
        return cls(score / float(information), score / float(np.sqrt(information)))

    @property
    def inverted(self) -> bool:
        return self.slope < -0.25 and self.sigmas < -3.5

    @property
    def suspect(self) -> bool:
        return self.slope < -0.25 and self.sigmas < -1.5


def separated(sums: Sums) -> bool:
    """Whether one threshold tells the outcomes apart, so that a fit would run off to infinity."""
    positive, negative = sums.logit[sums.positives > 0], sums.logit[sums.positives < sums.rows]
    return not (len(positive) and len(negative)) or bool(negative.max() < positive.min())
