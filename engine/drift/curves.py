"""From fitted corrections to a rising step that stops correcting further where the scores end."""

from collections.abc import Sequence

import numpy as np

from calwatch.engine.calibrator.steps import Affine, Knots
from calwatch.engine.drift.directions import Term, moved
from calwatch.engine.logodds import Floats, Ints, logit
from calwatch.engine.outcomes import Outcomes, add_up

_LEAST_SLOPE = 0.05  # Even on a plateau, a higher score keeps a higher probability.
_KNOTS = 48  # About one for each bin of the scores' usual range.
_LEAST_OUTCOMES = 15.0  # Of each class in a step of an isotonic curve, so that no rate is 0 or 1.
_OUTCOMES_PER_ROOT = 1.5  # Times the root of the rarer class's count: steps grow with the rows.


def from_terms(
    terms: Sequence[Term], sums: Outcomes, curve: Floats, weights: Floats
) -> Affine | Knots:
    """`curve` holds the entries' log-odds before this step, and `weights` their information."""
    kinds = {term.direction.kind for term in terms}
    if kinds <= {"base_rate"}:
        return Affine(1.0, sum(term.size for term in terms))
    x = np.array([curve.min(), curve.max()])
    if kinds <= {"base_rate", "slope"}:
        return Knots(x, moved(sums, x, terms))
    # Knots lie where the scores do, so that none falls on the ramp at the edge of a bump.
    nearest = np.unique(np.rint((curve - x[0]) / np.ptp(x) * _KNOTS), return_inverse=True)[1]
    mass = add_up(nearest, weights)
    x = add_up(nearest, weights * curve) / mass
    steep = _rising(moved(sums, x, terms) - _LEAST_SLOPE * x, mass)
    return _fewest_knots(x, steep + _LEAST_SLOPE * x)


def isotonic(sums: Outcomes, curve: Floats, offsets: Floats) -> Knots:
    """Isotonic regression, drawn through the middle of each of its steps.

    Unlike the steps themselves, such a line ties no scores, so a target's preimage is stable.
    `offsets` are what will be added to each entry afterwards.
    """
    group = _groups(sums, curve)
    rows = add_up(group, sums.rows)
    rates = _rising((np.bincount(group, sums.positives) + 0.5) / (rows + 1.0), rows)
    step = np.unique(rates, return_inverse=True)[1][group]
    x, shift = (
        np.bincount(step, sums.rows * v) / np.bincount(step, sums.rows) for v in (curve, offsets)
    )
    y = logit(np.unique(rates)) - shift
    return Knots(x, np.maximum.accumulate(y - _LEAST_SLOPE * x) + _LEAST_SLOPE * x)


def _groups(sums: Outcomes, curve: Floats) -> Ints:
    """Pool neighbours until each group has both outcomes often."""
    bins = ((curve - curve.min()) / (np.ptp(curve) + 1e-9) * _KNOTS).astype(np.int64)
    outcomes = np.array(
        [np.bincount(bins, n) for n in (sums.positives, sums.rows - sums.positives)]
    )
    enough = max(_LEAST_OUTCOMES, _OUTCOMES_PER_ROOT * np.sqrt(outcomes.sum(axis=1).min()))
    group, closed, held = [], 0, np.zeros(2)
    for counts in outcomes.T:
        group.append(closed)
        held += counts
        if held.min() >= enough:
            closed, held = closed + 1, np.zeros(2)
    return np.asarray(np.minimum(group, max(closed - 1, 0))[bins], dtype=np.int64)


def _rising(values: Floats, weights: Floats) -> Floats:
    if (np.diff(values) >= 0.0).all():
        return values
    from scipy.optimize import isotonic_regression

    return np.asarray(isotonic_regression(values, weights=weights).x)


def _fewest_knots(x: Floats, y: Floats) -> Knots:
    bends = np.concatenate([[True], np.abs(np.diff(y, 2)) > 1e-9, [True]])
    return Knots(x[bends], y[bends])
