"""The repairs that can be built on one calibrator, from a prior shift up to isotonic."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calwatch.engine.calibrator import Calibrator, CalibratorError
from calwatch.engine.drift import curves
from calwatch.engine.drift.directions import Basis, Direction, Spread, pooled_directions
from calwatch.engine.drift.likelihood import mean, residuals
from calwatch.engine.drift.period import Period, Window
from calwatch.engine.drift.ranking import Ranking
from calwatch.engine.drift.regression import Estimate, Explanation, Regression
from calwatch.engine.drift.window import inside
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Sums

_ISOTONIC_ROWS, _ISOTONIC_OUTCOMES = 2000, 200
_FEE_PER_KNOT = 1.5
_FEE_PER_BUCKET = 2.5
_MOST_PAID = 12
_METHODS = {
    "base_rate": "prior_shift",
    "slope": "platt",
    "bucket": "bump",
    "decision_region": "bump",
    "segment": "segment_offsets",
}


@dataclass(frozen=True)
class Fit:
    calibrator: Calibrator
    method: str
    terms: tuple[Estimate, ...]
    fees: float


@dataclass(frozen=True)
class Refusal:
    method: str
    reason: str


@dataclass(frozen=True)
class Rungs:
    now: Period
    window: Window
    base: Calibrator
    origin: Calibrator
    accused: tuple[str, ...]

    def attempts(self) -> list[Fit | Refusal]:
        spread = Spread().including(self._curve, self._information)
        base_rate, slope, *bumps = pooled_directions(spread, self.now.policy)
        slope = replace(slope, low=self._curve.min(), high=self._curve.max())
        if slope.high - slope.low < 0.01:
            return [self._build(self._explain([base_rate]))]  # One score has no shape.
        explanation = self._explain([base_rate, slope, *bumps])
        chosen = self._build(explanation)
        found = [
            *(
                Refusal(_METHODS[kind], f"gains {nats:.1f} nats too little to be believed")
                for kind, nats in explanation.shortfalls.items()
            ),
            chosen,
        ]
        if isinstance(chosen, Refusal):
            return [*found, self._build(self._explain([base_rate]))]
        # Unless scores centre on one half, a temperature moves the base rate as well.
        may_move = not self.now.shocks.shared or "base_rate" in self.accused
        if may_move and any(term.direction.kind == "slope" for term in explanation.terms):
            tempered = self._regression([base_rate, replace(slope, pivot=0.0)]).explain([1])
            found.append(self._build(tempered))
        return [*found, self._isotonic(chosen, explanation.fitted)]

    @property
    def _sums(self) -> Sums:
        return self.window.sums

    @cached_property
    def _curve(self) -> Floats:
        return self.base.curve(self._sums.logit)

    @cached_property
    def _log_odds(self) -> Floats:
        return self._curve + self.base.row_offsets(self._sums.columns)

    @cached_property
    def _information(self) -> Floats:
        return residuals(self._sums, self._log_odds)[1]

    def _regression(self, pooled: list[Direction]) -> Regression:
        """Where shocks rule, what no alarm has named must be as evident as an alarm."""
        policy, shocks, worth = self.now.policy, self.now.shocks, self.window.worth
        basis = Basis.over(self._sums, self._curve, pooled, [(c,) for c in policy.repair_segments])
        full = basis.totals(self._information, 2) + 1e-12
        shared = shocks.shared * basis.totals(self._information) ** 2 / full
        ratio = (shocks.of(basis.directions) * full + shared) / worth
        unnamed = np.array([d.family not in self.accused for d in basis.directions])
        surcharge = policy.alarm_level * unnamed * ratio / (1.0 + ratio)
        # Buckets are looked at afresh every period, which is many chances to be fooled.
        surcharge += _FEE_PER_BUCKET * np.array([d.kind == "bucket" for d in basis.directions])
        return Regression(self._sums, self._log_odds, basis, shocks, worth, surcharge)

    def _explain(self, pooled: list[Direction]) -> Explanation:
        """What an earlier repair has moved has been paid for, and may be tuned for nothing."""
        regression = self._regression(pooled)
        paid = [i for i, d in enumerate(regression.basis.directions) if self._was_repaired(d)]
        paid = paid[:_MOST_PAID]
        explanation = regression.explain(paid)
        free = [replace(term, fee=0.0) for term in explanation.terms[: len(paid)]]
        return replace(explanation, terms=free + explanation.terms[len(paid) :])

    def _was_repaired(self, direction: Direction) -> bool:
        if direction.segment:
            ((column, value),) = direction.segment
            now, before = (c.offsets.get(column, {}).get(value) for c in (self.base, self.origin))
            return now != before
        changed = self.base.steps != self.origin.steps
        return direction.kind == "base_rate" and "base_rate" in self.accused and changed

    def _build(self, explanation: Explanation) -> Fit | Refusal:
        terms = tuple(term for term in explanation.terms if self._has_both_outcomes(term.direction))
        offsets = {column: dict(by_value) for column, by_value in self.base.offsets.items()}
        for term in terms:
            for column, value in term.direction.segment:
                by_value = offsets.setdefault(column, {})
                by_value[value] = by_value.get(value, 0.0) + term.size
        pooled = [term for term in terms if not term.direction.segment]
        method = _method([term.direction for term in terms])
        if not explanation.converged:
            return Refusal(method, "the fit did not converge")
        try:
            step = curves.from_terms(pooled, self._sums, self._curve, self._information)
            calibrator = self.base.then(step).with_offsets(offsets)
        except CalibratorError:
            return Refusal(method, "it would not rise with the score")
        return self._unless_flat(Fit(calibrator, method, terms, sum(term.fee for term in terms)))

    def _has_both_outcomes(self, direction: Direction) -> bool:
        member = inside(self._sums, direction.segment)
        return bool(0.0 < member @ self._sums.positives < member @ self._sums.rows)

    def _isotonic(self, simpler: Fit, fitted: Floats) -> Fit | Refusal:
        sums = self._sums
        outcomes = min(sums.positives.sum(), (sums.rows - sums.positives).sum())
        if sums.rows.sum() < _ISOTONIC_ROWS or outcomes < _ISOTONIC_OUTCOMES:
            needs = f"{_ISOTONIC_ROWS:,} rows, and {_ISOTONIC_OUTCOMES} of each outcome"
            return Refusal("isotonic", f"needs {needs}")
        if "bump" not in simpler.method and not _misfits(sums, fitted):
            return Refusal("isotonic", "a simpler curve leaves nothing but noise")
        offsets = np.zeros(len(sums)) + simpler.calibrator.row_offsets(sums.columns)
        try:
            step = curves.isotonic(sums, self.origin.curve(sums.logit), offsets)
            calibrator = self.origin.then(step).with_offsets(simpler.calibrator.offsets)
        except CalibratorError:
            return Refusal("isotonic", "it would not rise with the score")
        fees = _FEE_PER_KNOT * len(step.x) + sum(
            t.fee for t in simpler.terms if t.direction.segment
        )
        return self._unless_flat(Fit(calibrator, "isotonic", simpler.terms, fees))

    def _unless_flat(self, fit: Fit) -> Fit | Refusal:
        logit, rows = self._sums.logit, self._sums.rows
        after = _deviation(fit.calibrator.curve(logit), rows)
        if after >= 0.95 * _deviation(self._curve, rows):
            return fit
        left = after / max(_deviation(self.origin.curve(logit), rows), 1e-12)
        if left < 0.1 or (left < 0.5 and Ranking.of([self._sums]).sigmas < 3.0):
            return Refusal(fit.method, "it would be all but flat")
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


def _misfits(sums: Sums, fitted: Floats) -> bool:
    """Pearson's test over bands of the score, at a level below one in ten thousand."""
    band = ((sums.logit - sums.logit.min()) * 3.0).astype(np.int64)
    surplus, information = (np.bincount(band, each) for each in residuals(sums, fitted))
    used = information > 3.0
    return bool((surplus[used] ** 2 / information[used]).sum() > 2.0 * used.sum() + 16.0)
