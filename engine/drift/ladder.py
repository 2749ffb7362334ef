"""Choosing a challenger: the simplest repair that the rows since the change support."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from calwatch.engine.calibrator import Calibrator, Knots
from calwatch.engine.drift.likelihood import loss_given_shocks, residuals
from calwatch.engine.drift.period import Period, Window
from calwatch.engine.drift.ranking import separated
from calwatch.engine.drift.rungs import Fit, Refusal, Rungs

_MOST_KNOTS = 100


class FitError(ValueError):
    """The rows allow no repair."""


@dataclass(frozen=True)
class Challenger:
    calibrator: Calibrator
    method: str
    first_period: int | None = None
    last_period: int | None = None
    rows: int = 0
    accused: tuple[str, ...] = ()
    """The families of directions that alarms have named, or that this fit found as evident."""
    passed_over: Mapping[str, str] = field(default_factory=dict)
    """The other methods, each with the reason."""


def climb(
    now: Period, window: Window, incumbent: Calibrator, origin: Calibrator, accused: tuple[str, ...]
) -> Challenger:
    """Repair the incumbent, or start again from the calibrator that all repairs were built on.

    Raises FitError, with the reason, when the rows allow no repair.
    """
    if separated(window.sums):
        raise FitError("the outcomes are all alike, or the score separates them perfectly")
    bases = [origin] if incumbent == origin or _is_intricate(incumbent) else [incumbent, origin]
    attempts = [a for base in bases for a in Rungs(now, window, base, origin, accused).attempts()]
    reasons = {each.method: each.reason for each in attempts if isinstance(each, Refusal)}
    fits = [each for each in attempts if isinstance(each, Fit)]
    if not fits:
        raise FitError("; ".join(f"{method}: {reason}" for method, reason in reasons.items()))

    costs = _costs(fits, now, window) if len(fits) > 1 else [0.0]
    best = fits[int(np.argmin(costs))]
    for fit, cost in sorted(zip(fits, costs, strict=True), key=lambda pair: -pair[1]):
        reasons[fit.method] = f"fits worse by {cost - min(costs):.1f} nats, complexity included"
    used = {best.method, *best.method.split("+"), *["prior_shift"] * ("platt" in best.method)}
    found = {term.direction.family for term in best.terms if term.gain > now.policy.alarm_level}
    return Challenger(
        best.calibrator,
        best.method,
        window.first,
        window.last,
        window.rows,
        tuple(sorted(found.union(accused))),
        {method: reason for method, reason in sorted(reasons.items()) if method not in used},
    )


def _costs(fits: list[Fit], now: Period, window: Window) -> list[float]:
    """Each fit's log loss plus its fees, which are raised where shocks flatter a flexible curve."""
    sums, shared = window.sums, now.shocks.shared / window.worth
    fitted = [fit.calibrator.log_odds(sums.logit, sums.columns) for fit in fits]
    information = float(residuals(sums, fitted[0])[1].sum())
    dispersion = 1.0 + now.shocks.largest_own * information / window.worth / 2.0
    return [
        loss_given_shocks(sums, log_odds, shared) + dispersion * fit.fees
        for fit, log_odds in zip(fits, fitted, strict=True)
    ]


def _is_intricate(calibrator: Calibrator) -> bool:
    return any(isinstance(step, Knots) and len(step.x) > _MOST_KNOTS for step in calibrator.steps)
