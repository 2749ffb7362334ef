"""Fitting a challenger: the simplest repair that the rows since the change support."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from calwatch.engine.calibrator import Calibrator, CalibratorError, Knots
from calwatch.engine.drift import curves
from calwatch.engine.drift.directions import Basis, Direction, Spread, pooled_directions
from calwatch.engine.drift.likelihood import loss_given_shocks, mean, residuals
from calwatch.engine.drift.period import Period, Window
from calwatch.engine.drift.ranking import Ranking, separated
from calwatch.engine.drift.regression import Explanation, NoFit, Regression
from calwatch.engine.drift.window import inside
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Sums

_ISOTONIC_ROWS, _ISOTONIC_OUTCOMES = 2000, 200
_FEE_PER_KNOT = 1.5
_MOST_KNOTS = 100
_RUNGS = {
    "base_rate": "prior_shift",
    "slope": "platt",
    "bucket": "bump",
    "decision_region": "bump",
    "segment": "segment_offsets",
}


@dataclass(frozen=True)
class Challenger:
    calibrator: Calibrator
    method: str
    first_period: int
    last_period: int
    rows: int
    passed_over: Mapping[str, str]
    """The other methods, each with the reason."""


@dataclass(frozen=True)
class _Fit:
    calibrator: Calibrator
    method: str
    fees: float


def climb(now: Period, window: Window, incumbent: Calibrator, origin: Calibrator) -> Challenger:
    """Repair the incumbent, or start again from the calibrator that all repairs were built on.

    Raises NoFit, with the reason, when the rows allow no repair.
    """
    sums = window.sums
    if separated(sums):
        raise NoFit("the outcomes are all alike, or the score separates them perfectly")
    if Ranking.of(sums).inverted:
        raise NoFit("the scores look inverted")
    bases = [origin] if incumbent == origin or _is_intricate(incumbent) else [incumbent, origin]
    reasons: dict[str, str] = {}
    fits = [fit for base in bases for fit in _Rungs(now, window, base, origin, reasons).fits()]
    if not fits:
        raise NoFit("; ".join(f"{method}: {reason}" for method, reason in reasons.items()))
    costs = [
        fit.fees
        + loss_given_shocks(
            sums,
            fit.calibrator.log_odds(sums.logit, sums.columns),
            now.shocks.shared / window.worth,
        )
        for fit in fits
    ]
    best = fits[int(np.argmin(costs))]
    for fit, cost in zip(fits, costs, strict=True):
        reasons[fit.method] = f"fits worse by {cost - min(costs):.1f} nats, complexity included"
    others = {
        m: why for m, why in reasons.items() if m not in best.method.split("+") + [best.method]
    }
    return Challenger(best.calibrator, best.method, window.first, window.last, window.rows, others)


def _is_intricate(calibrator: Calibrator) -> bool:
    return any(isinstance(step, Knots) and len(step.x) > _MOST_KNOTS for step in calibrator.steps)


class _Rungs:
    """The repairs of one base calibrator. Why a method gave none is left in `reasons`."""

    def __init__(
        self,
        now: Period,
        window: Window,
        base: Calibrator,
        origin: Calibrator,
        reasons: dict[str, str],
    ) -> None:
        self.now, self.window, self.sums = now, window, window.sums
        self.base, self.origin, self.reasons = base, origin, reasons
        self.curve = base.curve(self.sums.logit)
        self.log_odds = self.curve + base.row_offsets(self.sums.columns)
        self.information = residuals(self.sums, self.log_odds)[1]

    def fits(self) -> Iterator[_Fit]:
        pooled = pooled_directions(
            Spread().including(self.curve, self.information), self.now.policy
        )
        pooled[1] = replace(pooled[1], low=self.curve.min(), high=self.curve.max())
        try:
            explanation = self._explain(pooled)
        except NoFit as failure:
            self.reasons["platt"] = str(failure)
            return
        for kind, shortfall in explanation.shortfalls.items():
            self.reasons[_RUNGS[kind]] = f"gains {shortfall:.1f} nats too little to be believed"
        if (fit := self._build(explanation)) is None:
            # With no slope or bump to choose, what is left cannot be flat.
            if fit := self._build(self._explain(pooled[:1])):
                yield fit
            return
        yield fit
        if any(term.direction.kind == "slope" for term in explanation.terms):
            tempered = self._explain([pooled[0], replace(pooled[1], pivot=0.0)], [1])
            if fit_ := self._build(tempered):
                yield fit_
        if fit_ := self._isotonic(fit, explanation):
            yield fit_

    def _explain(self, pooled: list[Direction], given: list[int] | None = None) -> Explanation:
        crossings = [(column,) for column in self.now.policy.repair_segments]
        basis = Basis.over(self.sums, self.curve, pooled, crossings)
        regression = Regression(self.sums, self.log_odds, basis, self.now.shocks, self.window.worth)
        if given is not None:
            return regression.explain(given)
        # What an earlier repair has moved has been paid for, and may be tuned for nothing.
        paid = [i for i, direction in enumerate(basis.directions) if self._was_repaired(direction)]
        explanation = regression.explain(paid[:12])
        free = [replace(term, fee=0.0) for term in explanation.terms[: len(paid[:12])]]
        return replace(explanation, terms=free + explanation.terms[len(free) :])

    def _was_repaired(self, direction: Direction) -> bool:
        if direction.segment:
            ((column, value),) = direction.segment
            now, before = (c.offsets.get(column, {}).get(value) for c in (self.base, self.origin))
            return now != before
        return direction.kind == "base_rate" and self.base.steps != self.origin.steps

    def _build(self, explanation: Explanation) -> _Fit | None:
        terms = [term for term in explanation.terms if self._has_both_outcomes(term.direction)]
        offsets = {column: dict(by_value) for column, by_value in self.base.offsets.items()}
        for term in terms:
            for column, value in term.direction.segment:
                by_value = offsets.setdefault(column, {})
                by_value[value] = by_value.get(value, 0.0) + term.size
        pooled = [term for term in terms if not term.direction.segment]
        method = _method([term.direction for term in terms])
        try:
            step = curves.from_terms(pooled, self.sums, self.curve, self.information)
        except CalibratorError:
            self.reasons[method] = "it would not rise with the score"
            return None
        calibrator = self.base.then(step).with_offsets(offsets)
        return self._unless_flat(_Fit(calibrator, method, sum(term.fee for term in terms)))

    def _has_both_outcomes(self, direction: Direction) -> bool:
        member = inside(self.sums, direction.segment)
        return bool(0.0 < member @ self.sums.positives < member @ self.sums.rows)

    def _isotonic(self, simpler: _Fit, explanation: Explanation) -> _Fit | None:
        sums = self.sums
        outcomes = min(sums.positives.sum(), (sums.rows - sums.positives).sum())
        if sums.rows.sum() < _ISOTONIC_ROWS or outcomes < _ISOTONIC_OUTCOMES:
            self.reasons["isotonic"] = (
                f"needs {_ISOTONIC_ROWS:,} rows, and {_ISOTONIC_OUTCOMES} of each outcome"
            )
            return None
        bumps = sum(_RUNGS[term.direction.kind] == "bump" for term in explanation.terms)
        if not bumps and not _misfits(sums, explanation.fitted):
            self.reasons["isotonic"] = "a simpler curve leaves nothing but noise"
            return None
        offsets = np.zeros(len(sums)) + simpler.calibrator.row_offsets(sums.columns)
        try:
            step = curves.isotonic(sums, self.origin.curve(sums.logit), offsets)
        except CalibratorError:
            self.reasons["isotonic"] = "it would not rise with the score"
            return None
        fees = sum(term.fee for term in explanation.terms if term.direction.segment)
        calibrator = self.origin.then(step).with_offsets(simpler.calibrator.offsets)
        return self._unless_flat(_Fit(calibrator, "isotonic", fees + _FEE_PER_KNOT * len(step.x)))

    def _unless_flat(self, fit: _Fit) -> _Fit | None:
        before, after = (
            _deviation(calibrator.curve(self.sums.logit), self.sums.rows)
            for calibrator in (self.origin, fit.calibrator)
        )
        flattened = after < 0.95 * _deviation(self.curve, self.sums.rows)
        doubtful = after < 0.5 * before and Ranking.of(self.sums).sigmas < 3.0
        if flattened and (after < 0.1 * before or doubtful):
            self.reasons[fit.method] = "it would be all but flat"
            return None
        return fit


def _method(directions: list[Direction]) -> str:
    rungs = {_RUNGS[direction.kind] for direction in directions}
    if "platt" in rungs:
        tempered = "prior_shift" not in rungs and any(
            d.kind == "slope" and d.pivot == 0.0 for d in directions
        )
        rungs -= {"prior_shift", "platt" * tempered}
        rungs |= {"temperature"} if tempered else set()
    order = ["prior_shift", "temperature", "platt", "bump", "segment_offsets"]
    return "+".join(rung for rung in order if rung in rungs) or "no_change"


def _deviation(values: Floats, weights: Floats) -> float:
    return float(np.sqrt(mean((values - mean(values, weights)) ** 2, weights)))


def _misfits(sums: Sums, fitted: Floats) -> bool:
    """Pearson's test over bands of the score, at about one in ten thousand."""
    band = ((sums.logit - sums.logit.min()) * 3.0).astype(np.int64)
    surplus, information = (np.bincount(band, each) for each in residuals(sums, fitted))
    used = information > 3.0
    return bool((surplus[used] ** 2 / information[used]).sum() > 2.0 * used.sum() + 16.0)
