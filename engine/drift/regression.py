"""The few directions that explain a table's errors: forward selection in a logistic regression."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calwatch.engine.drift.directions import Basis, Kind, Term
from calwatch.engine.drift.likelihood import fit_logistic, residuals
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.logodds import Floats
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.outcomes import Outcomes, Segment

ENTRY_PENALTY = 1.5  # Nats that the base rate must gain to enter; between AIC's 1 and 2 sigmas' 2.
_RIDGE = 1.0  # Per squared log-odds: a standard normal prior on each size.
_MOST_TERMS = 12  # Tried in one fit, which bounds its time.


@dataclass(frozen=True)
class Estimate(Term):
    error: float
    """The standard error, shocks included."""
    penalty: float
    """The gain that a direction must bring to be believed; more for one among many."""

    @property
    def gain(self) -> float:
        """In nats, given the other terms."""
        return (self.size / self.error) ** 2 / 2.0

    @property
    def reported(self) -> list[float]:
        """The size and the ends of its 95% interval: in log-odds, or as a calibration slope."""
        sizes = [self.size + errors * self.error for errors in (0.0, -Z95, Z95)]
        if self.direction.kind == "slope":
            return [1.0 + size / self.direction.spread for size in sizes]
        return sizes


@dataclass(frozen=True)
class Explanation:
    terms: list[Estimate]
    shortfalls: dict[Kind, float]
    """For each kind of direction left out: by how many nats its best missed the penalty."""
    fitted: Floats
    """Each entry's log-odds, the shared shock included."""
    converged: bool


@dataclass(frozen=True)
class Regression:
    """`sums` pools periods that count as `periods` independent ones."""

    sums: Outcomes
    log_odds: Floats
    basis: Basis
    shocks: Shocks
    periods: float
    extra_penalty: Floats | float = 0.0

    def explain(self, given: Sequence[int] = (), barred: Sequence[int] = ()) -> Explanation:
        """Add directions to `given` while they gain more than their penalty; drop any that stop."""
        penalties, own = self._penalties, self._own
        chosen, tried = list(given), list(given)
        sizes = np.zeros(1 + len(chosen))
        while True:
            design = np.array([np.ones(len(self.sums)), *map(self.basis.column, chosen)])
            sizes, inverse, converged = self._solve(design, sizes)
            fitted = self.log_odds + sizes @ design
            errors = np.sqrt(inverse.diagonal()[1:] + own[chosen])
            gains = (sizes[1:] / errors) ** 2 / 2.0
            net_gains = (gains - penalties[chosen])[len(given) :]
            if len(net_gains) and net_gains.min() < 0.0:
                weakest = len(given) + int(net_gains.argmin())
                del chosen[weakest]
                sizes = np.delete(sizes, 1 + weakest)
                continue
            prospects = self._prospects(design, fitted, inverse) - penalties
            prospects[[*tried, *barred]] = -np.inf
            if prospects.max() <= 0.0 or len(tried) >= len(given) + _MOST_TERMS:
                break
            chosen.append(int(prospects.argmax()))
            tried.append(chosen[-1])
            sizes = np.append(sizes, 0.0)
        terms = [
            Estimate(self.basis.directions[i], float(size), float(error), float(penalties[i]))
            for i, size, error in zip(chosen, sizes[1:], errors, strict=True)
        ]
        order = np.argsort(prospects, kind="stable").tolist()
        shortfalls = {self.basis.directions[i].kind: -prospects[i] for i in order if i not in tried}
        return Explanation(terms, shortfalls, fitted, converged)

    def margin(self, segment: Segment, beside: Collection[Segment]) -> float:
        """By how many nats this segment, as the sole cause, beats any but those `beside` it."""
        design = np.ones((1, len(self.sums)))
        shock, inverse, _ = self._solve(design, np.zeros(1))
        net = self._prospects(design, self.log_odds + shock, inverse) - self._penalties
        its = np.array([direction.segment == segment for direction in self.basis.directions])
        rivals = [not d.segment or d.segment not in beside for d in self.basis.directions]
        return float(net[its].max() - net[rivals].max())

    @cached_property
    def _penalties(self) -> Floats:
        return np.asarray(
            ENTRY_PENALTY + self.extra_penalty + np.log(self.basis.priors[0] / self.basis.priors)
        )

    @cached_property
    def _own(self) -> Floats:
        return self.shocks.of(self.basis.directions) / self.periods

    def _prospects(self, design: Floats, fitted: Floats, inverse: Floats) -> Floats:
        """What each direction would gain if it were added: a score test."""
        surplus, information = residuals(self.sums, fitted)
        overlap = np.array([self.basis.totals(information * row) for row in design])
        new = self.basis.totals(information, 2) - ((inverse @ overlap) * overlap).sum(axis=0)
        new = np.maximum(new, 0.0) + _RIDGE
        return np.asarray(self.basis.totals(surplus) ** 2 / (2.0 * new * (1.0 + self._own * new)))

    def _solve(self, design: Floats, sizes: Floats) -> tuple[Floats, Floats, bool]:
        """The first row of `design` stands for the periods' average shock."""
        ridge = np.full(len(design), _RIDGE)
        ridge[0] = self.periods / max(self.shocks.shared, 1e-12)
        return fit_logistic(self.sums, self.log_odds, design, ridge, sizes)
