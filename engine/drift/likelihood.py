"""The binomial likelihood of roll-ups, with and without a shock that all rows share."""

import numpy as np

from calwatch.engine.logodds import Floats, expit
from calwatch.engine.outcomes import Outcomes

_MOST_STEPS = 100  # Of Newton's method, which usually takes three.
_SETTLED = 1e-3  # In log-odds or nats: far below any standard error that matters.
_LONGEST_STEP = 2.0  # Log-odds. Further on, the logistic's curvature says nothing.


def losses(sums: Outcomes, log_odds: Floats) -> Floats:
    """Each entry's log loss, summed over its rows."""
    softplus: Floats = np.maximum(log_odds, 0.0) + np.log1p(np.exp(-np.abs(log_odds)))
    return np.asarray(sums.rows * softplus - sums.positives * log_odds)


def residuals(sums: Outcomes, log_odds: Floats) -> tuple[Floats, Floats]:
    """Each entry's positives beyond those expected, and their variance: its information."""
    p = expit(log_odds)
    expected = sums.rows * p
    return sums.positives - expected, expected * (1.0 - p) + 1e-12


def likeliest_shock(sums: Outcomes, log_odds: Floats, variance: float) -> float:
    """The posterior mode of an offset to every row, whose prior is normal about 0."""
    if variance <= 0.0:
        return 0.0
    shock, reach, last = 0.0, _LONGEST_STEP, 0.0
    for _ in range(_MOST_STEPS):
        surplus, information = residuals(sums, log_odds + shock)
        step = (surplus.sum() - shock / variance) / (information.sum() + 1.0 / variance)
        if step * last < 0.0:
            reach /= 2.0  # Newton's method can bounce across the mode of a logistic for ever.
        last = min(max(float(step), -reach), reach)
        shock += last
        if abs(last) < _SETTLED:
            break
    return shock


def loss_given_shocks(sums: Outcomes, log_odds: Floats, variance: float) -> float:
    """The log loss at the likeliest shared shock, plus that shock's negative log prior."""
    shock = likeliest_shock(sums, log_odds, variance)
    prior = shock**2 / (2.0 * variance) if shock else 0.0
    return float(losses(sums, log_odds + shock).sum()) + prior


def fit_logistic(
    sums: Outcomes, log_odds: Floats, design: Floats, ridge: Floats, start: Floats | None = None
) -> tuple[Floats, Floats, bool]:
    """The coefficients of the rows of `design`, their covariance, and whether the fit converged.

    Newton's method with step halving: scikit-learn takes neither an offset nor a ridge per term.
    """

    def objective(at: Floats) -> float:
        return float(losses(sums, log_odds + at @ design).sum() + ridge @ at**2 / 2)

    sizes = np.zeros(len(design)) if start is None else start
    loss = objective(sizes)
    for _ in range(_MOST_STEPS):
        surplus, information = residuals(sums, log_odds + sizes @ design)
        curvature = (design * information) @ design.T + np.diag(ridge)
        inverse = np.asarray(np.linalg.inv(curvature), dtype=np.float64)
        slope = design @ surplus - ridge * sizes
        step = inverse @ slope
        if step @ slope < _SETTLED:
            return sizes + step, inverse, True
        while (after := objective(sizes + step)) > loss and np.abs(step).max() > 1e-9:
            step = step / 2.0
        sizes, loss = sizes + step, after
    return sizes, inverse, False


def mean(values: Floats, weights: Floats) -> float:
    return float(values @ weights / weights.sum())
