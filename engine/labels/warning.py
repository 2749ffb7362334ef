"""Early warning: young cohorts against the positives that they should have shown by now."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.labels.cohorts import Cohorts, shock_variance
from calwatch.engine.labels.thinning import Windows
from calwatch.engine.logodds import Floats, logit

FEWEST_AGES = 3
"""With a shorter maturity the drift alarm is as early."""

_LEAST_TOLERANCE = 0.08
"""The delay curve is not known well enough to see less."""
_CLIP = 2.5
"""In standard deviations: it takes several cohorts to warn, however far off one is."""
_RECENTLY_DUE = 12


@dataclass(frozen=True)
class EarlyWarning:
    """The run of young cohorts that speaks most for a change in one direction."""

    sign: int
    evidence: float
    """A log-likelihood ratio against the nearest level that needs no warning."""
    start: int
    positives: float
    expected: float
    size: float
    """In log-odds."""
    error: float


def leads(
    cohorts: Cohorts, curve: Floats, windows: Windows, tolerance: float
) -> list[EarlyWarning]:
    """The best case for a rise and for a fall; none if the feed is too coarse to say."""
    maturity = cohorts.maturity
    gaps = np.diff(np.flatnonzero(cohorts.delivered))
    if not len(gaps) or np.median(gaps) > maturity / 2:
        return []
    positives = cohorts.counts.sum(axis=1) * cohorts.sound
    expected = cohorts.expected * cohorts.shares(curve, cohorts.newest) * cohorts.sound
    positives *= expected > 0.0
    young, widths = slice(None, -maturity - 1, -1), np.arange(1, maturity + 1)
    if not expected[young].any():
        return []
    shocks = shock_variance(positives, expected)
    rate = cohorts.expected[young].sum() / cohorts.rows[young].sum()
    slack = np.exp(max(tolerance, _LEAST_TOLERANCE) * (1.0 - rate))
    due = np.flatnonzero(expected[:-maturity])
    recent = due[-_RECENTLY_DUE:]
    level = (positives[recent].sum() + 1.0) / (expected[recent].sum() + 1.0)
    paces = np.array([np.ones(maturity), windows.pace(widths), windows.pace(widths // 3)])
    # What due rows show already is the drift alarm's business, and what old cohorts share is the
    # feed's pace. A warning must clear both.
    bounds = {
        +1: max(slack, level * np.sqrt(slack)) * paces.max(axis=0),
        -1: min(1.0 / slack, level / np.sqrt(slack)) * paces.min(axis=0),
    }
    learnt_from = max(len(due), 5) / np.median(gaps)
    found = []
    for sign, bound in bounds.items():
        evidence = _evidence(positives[young], expected[young], bound, shocks, sign)
        evidence /= 1.0 + widths / learnt_from / 2.0
        width = int(evidence.argmax()) + 1
        got, due_by_now = positives[-width:].sum(), expected[-width:].sum() + 1e-9
        size = logit(min(rate * (got + 0.5) / (due_by_now + 0.5), 0.999)) - logit(rate)
        spread = 1.0 / (got + 0.5) + shocks * (expected[-width:] ** 2).sum() / due_by_now**2
        figures = (got, due_by_now, size, np.sqrt(spread) / max(1.0 - rate, 0.05))
        start = cohorts.newest - width + 1
        found.append(EarlyWarning(sign, float(evidence.max()), start, *map(float, figures)))
    return found


def _evidence(
    positives: Floats, expected: Floats, bound: Floats, shocks: float, sign: int
) -> Floats:
    """For each number of youngest cohorts, a Poisson ratio in which shocks discount the counts."""
    null = np.tril(bound[:, None] * expected)
    weight = 1.0 / (1.0 + shocks * null)
    limit = _CLIP * np.sqrt(null * weight) + np.minimum(null, 1.0)
    surplus = np.clip((positives - null) * weight, -limit, limit).sum(axis=1)
    mean = (null * weight).sum(axis=1) + 1e-9
    count = np.maximum(mean + surplus, 1e-9)
    return np.asarray((count * np.log(count / mean) - surplus) * (sign * surplus > 0.0))
