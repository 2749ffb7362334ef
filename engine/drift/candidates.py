"""The corrections that can be fitted on one calibrator, from a prior shift up to isotonic."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from calwatch.engine.calibrator import Calibrator, CalibratorError
from calwatch.engine.drift import curves
from calwatch.engine.drift.directions import Basis, Direction, Spread, pooled_directions
from calwatch.engine.drift.likelihood import mean, residuals
from calwatch.engine.drift.period import PooledPeriods
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.ranking import RankTest
from calwatch.engine.drift.regression import Estimate, Explanation, Regression
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.logodds import Floats
from calwatch.engine.outcomes import Outcomes

ISOTONIC_ROWS, ISOTONIC_OUTCOMES = 2000, 200  # With fewer, its steps are mostly noise.
_PENALTY_PER_KNOT = 1.5  # Nats, as for any other parameter.
_PENALTY_PER_BUCKET = 2.5  # Nats more, since buckets are looked at afresh every period.
_ONE_SCORE = 0.01  # Log-odds. Scores that span less have no shape to repair.
_FLAT, _FLATTISH = 0.1, 0.5  # Of the log-odds' spread: refused; refused unless the scores rank.
_MISFIT_BANDS = 3.0  # Per log-odds.
_MISFIT_INFORMATION = 3.0  # In a band, for its residual to be about normal.
_MISFIT_MARGIN = 16.0  # Above twice the bands, Pearson's statistic has a chance under 1 in 10,000.
_METHODS = {
    "base_rate": "prior_shift",
    "slope": "platt",
    "bucket": "bump",
    "decision_region": "bump",
    "segment": "segment_offsets",
}


@dataclass(frozen=True)
class Candidate:
    calibrator: Calibrator
    method: str
    terms: tuple[Estimate, ...]
    penalty: float


@dataclass(frozen=True)
class PassedOver:
    method: str
    reason: Literal[
        "gains_little", "fits_worse", "diverged", "falls", "flat", "few_rows", "no_misfit"
    ]
    nats: float = 0.0
    """By which it gains too little, or fits worse."""


@dataclass(frozen=True)
class Candidates:
    pooled: PooledPeriods
    policy: Policy
    shocks: Shocks
    base: Calibrator
    families: tuple[str, ...]
    """Those of the directions that alarms have named."""

    def attempts(self) -> list[Candidate | PassedOver]:
        spread = Spread().including(self._curve, self._information)
        base_rate, slope, *bumps = pooled_directions(spread, self.policy)
        slope = replace(slope, low=self._curve.min(), high=self._curve.max())
        if slope.high - slope.low < _ONE_SCORE:
            return [self._build(self._regression([base_rate]).explain())]
        explanation = self._regression([base_rate, slope, *bumps]).explain()
        chosen = self._build(explanation)
        found = [
            *(
                PassedOver(_METHODS[kind], "gains_little", float(nats))
                for kind, nats in explanation.shortfalls.items()
            ),
            chosen,
        ]
        if isinstance(chosen, PassedOver):
            return [*found, self._build(self._regression([base_rate]).explain())]
        # Unless scores centre on one half, a temperature moves the base rate as well.
        may_move = not self.shocks.shared or "base_rate" in self.families
        if may_move and any(term.direction.kind == "slope" for term in explanation.terms):
            tempered = self._regression([base_rate, replace(slope, pivot=0.0)]).explain([1])
            found.append(self._build(tempered))
        return [*found, self._isotonic(chosen, explanation.fitted)]

    @property
    def _sums(self) -> Outcomes:
        return self.pooled.sums

    @cached_property
    def _curve(self) -> Floats:
        return self.base.curve(self._sums.logit)

    @cached_property
    def _log_odds(self) -> Floats:
        return self._curve + self.base.row_offsets(self._sums.columns)

    @cached_property
    def _information(self) -> Floats:
        return residuals(self._sums, self._log_odds)[1]

    def _regression(self, directions: list[Direction]) -> Regression:
        """Where shocks rule, what no alarm has named must be as evident as an alarm."""
        policy, shocks, periods = self.policy, self.shocks, self.pooled.effective_periods
        columns = [(column,) for column in policy.repair_segments]
        basis = Basis.over(self._sums, self._curve, directions, columns)
        full = basis.totals(self._information, 2) + 1e-12
        shared = shocks.shared * basis.totals(self._information) ** 2 / full
        ratio = (shocks.of(basis.directions) * full + shared) / periods
        unnamed = np.array([d.family not in self.families for d in basis.directions])
        extra = policy.alarm_level * unnamed * ratio / (1.0 + ratio)
        extra += _PENALTY_PER_BUCKET * np.array([d.kind == "bucket" for d in basis.directions])
        return Regression(self._sums, self._log_odds, basis, shocks, periods, extra)

    def _build(self, explanation: Explanation) -> Candidate | PassedOver:
        terms = tuple(term for term in explanation.terms if self._has_both_outcomes(term.direction))
        offsets = {column: dict(by_value) for column, by_value in self.base.offsets.items()}
        for term in terms:
            for column, value in term.direction.segment:
                by_value = offsets.setdefault(column, {})
                by_value[value] = by_value.get(value, 0.0) + term.size
        pooled = [term for term in terms if not term.direction.segment]
        method = _method([term.direction for term in terms])
        if not explanation.converged:
            return PassedOver(method, "diverged")
        try:
            step = curves.from_terms(pooled, self._sums, self._curve, self._information)
            calibrator = self.base.then(step).with_offsets(offsets)
        except CalibratorError:
            return PassedOver(method, "falls")
        penalty = sum(term.penalty for term in terms)
        return self._unless_flat(Candidate(calibrator, method, terms, penalty))

    def _has_both_outcomes(self, direction: Direction) -> bool:
        member = self._sums.inside(direction.segment)
        return bool(0.0 < member @ self._sums.positives < member @ self._sums.rows)

    def _isotonic(self, simpler: Candidate, fitted: Floats) -> Candidate | PassedOver:
        sums = self._sums
        outcomes = min(sums.positives.sum(), (sums.rows - sums.positives).sum())
        if sums.rows.sum() < ISOTONIC_ROWS or outcomes < ISOTONIC_OUTCOMES:
            return PassedOver("isotonic", "few_rows")
        if "bump" not in simpler.method and not _misfits(sums, fitted):
            return PassedOver("isotonic", "no_misfit")
        offsets = np.zeros(len(sums)) + simpler.calibrator.row_offsets(sums.columns)
        try:
            step = curves.isotonic(sums, self._curve, offsets)
            calibrator = self.base.then(step).with_offsets(simpler.calibrator.offsets)
        except CalibratorError:
            return PassedOver("isotonic", "falls")
        penalty = sum(term.penalty for term in simpler.terms if term.direction.segment)
        penalty += _PENALTY_PER_KNOT * len(step.x)
        return self._unless_flat(Candidate(calibrator, "isotonic", simpler.terms, penalty))

    def _unless_flat(self, fit: Candidate) -> Candidate | PassedOver:
        rows = self._sums.rows
        after = _deviation(fit.calibrator.curve(self._sums.logit), rows)
        left = (after + 1e-9) / (_deviation(self._curve, rows) + 1e-9)
        if left < _FLAT or (left < _FLATTISH and not RankTest.of([self._sums]).forwards):
            return PassedOver(fit.method, "flat")
        return fit


def _method(directions: list[Direction]) -> str:
    used = {_METHODS[direction.kind] for direction in directions}
    if any(d.kind == "slope" and d.pivot == 0.0 for d in directions) and "prior_shift" not in used:
        used ^= {"platt", "temperature"}
    if "platt" in used:
        used.discard("prior_shift")
    order = ["prior_shift", "temperature", "platt", "bump", "segment_offsets"]
    return "+".join(method for method in order if method in used) or "no_change"


def _deviation(values: Floats, weights: Floats) -> float:
    return float(np.sqrt(mean((values - mean(values, weights)) ** 2, weights)))


def _misfits(sums: Outcomes, fitted: Floats) -> bool:
    """Pearson's test over bands of the score. It spares most periods an isotonic fit."""
    band = ((sums.logit - sums.logit.min()) * _MISFIT_BANDS).astype(np.int64)
    surplus, information = (np.bincount(band, each) for each in residuals(sums, fitted))
    used = information > _MISFIT_INFORMATION
    pearson = (surplus[used] ** 2 / information[used]).sum()
    return bool(pearson > 2.0 * used.sum() + _MISFIT_MARGIN)
