"""Choosing a calibrator: the candidate with the least log loss, once complexity is penalised."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.candidates import Candidate, Candidates, PassedOver
from calwatch.engine.drift.likelihood import loss_given_shocks, residuals
from calwatch.engine.drift.period import PooledPeriods
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.ranking import separated
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.periods import PeriodNumber
from calwatch.engine.stored import StoredCalibrator


@dataclass(frozen=True)
class Challenger:
    calibrator: StoredCalibrator
    method: str
    first_period: PeriodNumber | None = None
    last_period: PeriodNumber | None = None
    rows: int = 0
    passed_over: Mapping[str, PassedOver | str] = field(default_factory=dict)
    """The other methods, each with the reason. That is text in a state stored under schema 1."""


@dataclass(frozen=True)
class NoFit:
    """The rows allow no repair."""

    passed_over: tuple[PassedOver, ...] = ()
    """Empty if the outcomes are all alike or perfectly separated, so that nothing was tried."""


def select(
    pooled: PooledPeriods,
    policy: Policy,
    shocks: Shocks,
    incumbent: Calibrator,
    origin: Calibrator,
    families: tuple[str, ...] = (),
) -> Challenger | NoFit:
    """Correct the origin's curve afresh, with the incumbent's offsets by segment or without."""
    if separated(pooled.sums):
        return NoFit()
    tried = [
        attempt
        for base in dict.fromkeys([origin.with_offsets(incumbent.offsets), origin])
        for attempt in Candidates(pooled, policy, shocks, base, families).attempts()
    ]
    reasons = {each.method: each for each in tried if isinstance(each, PassedOver)}
    fits = [each for each in tried if isinstance(each, Candidate)]
    if not fits:
        return NoFit(tuple(reasons.values()))

    costs = _costs(fits, pooled, shocks) if len(fits) > 1 else [0.0]
    best = fits[int(np.argmin(costs))]
    for fit, cost in sorted(zip(fits, costs, strict=True), key=lambda pair: -pair[1]):
        reasons[fit.method] = PassedOver(fit.method, "fits_worse", cost - min(costs))
    used = {best.method, *best.method.split("+"), *["prior_shift"] * ("platt" in best.method)}
    others = {method: reasons[method] for method in sorted(reasons.keys() - used)}
    return Challenger(best.calibrator, best.method, pooled.first, pooled.last, pooled.rows, others)


def _costs(fits: list[Candidate], pooled: PooledPeriods, shocks: Shocks) -> list[float]:
    """Each fit's log loss plus its penalty, raised where shocks flatter a flexible curve."""
    sums, periods = pooled.sums, pooled.effective_periods
    fitted = [fit.calibrator.log_odds(sums.logit, sums.columns) for fit in fits]
    information = float(residuals(sums, fitted[0])[1].sum())
    dispersion = 1.0 + max(shocks.own.values(), default=0.0) * information / periods / 2.0
    return [
        loss_given_shocks(sums, log_odds, shocks.shared / periods) + dispersion * fit.penalty
        for fit, log_odds in zip(fits, fitted, strict=True)
    ]
