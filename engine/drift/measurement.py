"""An error as it is reported: measured by itself, on the rows that it concerns.

A coefficient of the joint regression is an error given the others, which nobody can verify on a
segment's own rows. These sizes are the intercepts and slopes that `check` gives for those rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.directions import Direction
from calwatch.engine.drift.likelihood import fit_logistic
from calwatch.engine.drift.period import Period, Window
from calwatch.engine.drift.regression import Estimate
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.logodds import Floats
from calwatch.engine.measures.intervals import Z95

_RIDGE = 0.01
"""Per squared log-odds: just enough to keep a size finite where the outcomes are all alike."""

_CLEAR_ERRORS = 3.0
"""Standard errors beyond the tolerance at which a segment is wrong, whatever the others do."""


@dataclass(frozen=True)
class Sample:
    """The rows of some periods, each counted once, under one calibrator."""

    window: Window
    log_odds: Floats
    shocks: Shocks
    tolerance: float

    @classmethod
    def of(cls, now: Period, periods: list[int], calibrator: Calibrator) -> "Sample":
        window = replace(now, shocks=Shocks()).window(periods, tuple(sorted(now.sums.columns)))
        assert window is not None, "the latest period has rows"
        log_odds = calibrator.log_odds(window.sums.logit, window.sums.columns)
        return cls(window, log_odds, now.shocks, now.policy.tolerance)

    def measure(self, direction: Direction) -> Estimate:
        """The error in this direction alone. A slope is fitted with an intercept."""
        sums, passing = self.window.sums, float(self.shocks.of([direction])[0])
        if direction.kind == "slope":
            design = np.array([np.ones(len(sums)), self.log_odds - direction.pivot])
            design[1] /= direction.spread
        else:
            design = direction.along(sums, self.log_odds)[None]
            passing += self.shocks.shared
        sizes, inverse, _ = fit_logistic(sums, self.log_odds, design, np.full(len(design), _RIDGE))
        error = np.sqrt(inverse[-1, -1] + passing / self.window.worth)
        return Estimate(direction, float(sizes[-1]), float(error), fee=0.0)

    def shows(self, term: Estimate) -> bool:
        """Whether a term of a joint fit is an error on its own rows too.

        It is not if it only offsets another term, as for a segment that a general error spared.
        """
        own, least = self.measure(term.direction), abs(term.size) / 2.0
        if term.direction.segment:
            least = max(self.tolerance, min(least, self.tolerance + _CLEAR_ERRORS * own.error))
        return bool(own.size * np.sign(term.size) > least)

    def errors(self, terms: Sequence[Estimate]) -> tuple[Estimate, ...]:
        """The most evident of the terms that show, then any whose intervals exclude 0."""
        own = [self.measure(term.direction) for term in terms if self.shows(term)]
        own.sort(key=lambda term: -term.gain)
        return (*own[:1], *(term for term in own[1:] if abs(term.size) > Z95 * term.error))
