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
from calwatch.engine.drift.period import DuePeriod, PooledPeriods
from calwatch.engine.drift.regression import Estimate
from calwatch.engine.drift.sampling import normalised
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.drift.window import coarse
from calwatch.engine.logodds import expit
from calwatch.engine.measures import Figures, measure_sums
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.measures.variance import design_effect
from calwatch.engine.outcomes import Outcomes, Segment, pool
from calwatch.engine.periods import PeriodNumber

_RIDGE = 0.01  # Per squared log-odds: just enough to keep a size finite with outcomes all alike.
_CLEAR_ERRORS = 3.0  # Standard errors beyond the tolerance at which a segment is plainly wrong.


@dataclass(frozen=True)
class Measurement:
    """Of one segment's rows in some periods."""

    errors: tuple[Estimate, ...]
    """The most evident first, then any others whose intervals exclude 0."""
    figures: Figures
    first_period: PeriodNumber
    last_period: PeriodNumber


@dataclass(frozen=True)
class Sample:
    """The rows of some periods, each counted once, under one calibrator."""

    pooled: PooledPeriods
    population: Outcomes
    """The same rows under their sample weights, brought to a mean of 1."""
    calibrator: Calibrator
    shocks: Shocks
    tolerance: float

    @classmethod
    def of(cls, now: DuePeriod, periods: list[PeriodNumber], calibrator: Calibrator) -> "Sample":
        pooled = replace(now, shocks=Shocks()).pooled(periods, now.columns)
        population = pool([coarse(now.logged(each), now.columns) for each in periods], now.columns)
        population = normalised(population)
        return cls(pooled, population, calibrator, now.shocks, now.policy.tolerance)

    def measure(self, direction: Direction, sums: Outcomes) -> Estimate:
        """The error in this direction alone. A slope is fitted with an intercept."""
        log_odds = self.calibrator.log_odds(sums.logit, sums.columns)
        passing = float(self.shocks.of([direction])[0])
        if direction.kind == "slope":
            design = np.array([np.ones(len(sums)), log_odds - direction.pivot])
            design[1] /= direction.spread
        else:
            design = direction.along(sums, log_odds)[None]
            passing += self.shocks.shared
        sizes, inverse, _ = fit_logistic(sums, log_odds, design, np.full(len(design), _RIDGE))
        fitted, whole = expit(log_odds + sizes @ design), np.zeros(len(sums), np.int64)
        (effect,) = design_effect(sums, fitted, whole, 1, inverse[-1] @ design)
        error = np.sqrt(effect * inverse[-1, -1] + passing / self.pooled.effective_periods)
        return Estimate(direction, float(sizes[-1]), float(error), penalty=0.0)

    def shows(self, term: Estimate) -> bool:
        """Whether a term of a joint fit is an error on its own rows too.

        It is not if it only offsets another term, as for a segment that a general error spared.
        """
        own, least = self.measure(term.direction, self.pooled.sums), abs(term.size) / 2.0
        if term.direction.segment:
            least = max(self.tolerance, min(least, self.tolerance + _CLEAR_ERRORS * own.error))
        return bool(own.size * np.sign(term.size) > least)

    def measurement(self, segment: Segment, terms: Sequence[Estimate]) -> Measurement:
        own = [self.measure(term.direction, self.population) for term in terms if self.shows(term)]
        own.sort(key=lambda term: -term.gain)
        errors = (*own[:1], *(term for term in own[1:] if abs(term.size) > Z95 * term.error))
        sums = self.population.where(self.population.inside(segment)).under(self.calibrator)
        figures = measure_sums(sums, sums.probability)[0].figures
        return Measurement(errors, figures, self.pooled.first, self.pooled.last)
