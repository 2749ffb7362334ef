"""Early warning: the youngest cohorts against the positives that they should have shown by now."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.logodds import Floats
from calwatch.engine.nowcast.retraining import Retraining
from calwatch.engine.nowcast.triangle import Triangle

_CLIP = 2.5
"""Standard deviations that one cohort can count for: it takes several to warn."""
_REMAINING = 0.5
"""The share of the alarm level that must remain whether or not the feed's pace is allowed for."""
_SCORE_SLACK, _SCORE_SIGMAS = 0.05, 2.5
"""The log-odds, and the standard errors beyond them, by which positives must score otherwise."""
_PACE_PRIOR = 3.0
"""Positives at the usual pace that are added to each step's, so that a quiet step says little."""
_PACE_LOOK_BACK = 30
"""The steps before an onset from which the older cohorts' usual flow is taken."""


@dataclass(frozen=True)
class Change:
    """The run of young cohorts that speaks most for a change."""

    sign: int
    cohorts: int
    evidence: float
    """A log-likelihood ratio against the nearest offset that is within the tolerance."""
    positives: float
    expected: float


def likeliest_change(
    triangle: Triangle, offset: Floats | float, tolerance: float, most: int | None = None
) -> Change:
    """The best case that the offset has changed from this one, which may differ by cohort.

    `most` limits how many cohorts ago it may have changed.
    """
    young = min(triangle.young, most or triangle.young)
    widths = np.arange(1, young + 1)
    best = []
    for sign in (1, -1):
        evidence = _evidence(triangle, triangle.owed(offset + sign * tolerance), sign)[:young]
        # The delay curve has its own error, the more so the fewer cohorts it was learnt from.
        evidence = evidence / (1.0 + widths / triangle.learnt_from)
        best.append((float(evidence.max()), sign, int(evidence.argmax()) + 1))
    strongest, sign, width = max(best)
    seen, owed = (float(each[-width:].sum()) for each in (triangle.seen, triangle.owed(offset)))
    return Change(sign, width, strongest, seen, owed)


def is_alarming(
    triangle: Triangle,
    found: Change,
    offset: Floats | float,
    tolerance: float,
    retraining: Retraining,
    level: float,
) -> bool:
    """Whether a change reaches the alarm level, and neither the feed nor a retrain explains it."""
    if (
        found.evidence < _REMAINING * level
        or _beyond_pace(triangle, found, offset) < _REMAINING * level
    ):
        return False
    if not retraining:
        return found.evidence > level
    # Each version is a little off in its own way. That is known from its scores, or allowed for.
    own = retraining.moved[: max(triangle.length - triangle.young, 1)].mean() - retraining.moved
    known = likeliest_change(triangle, offset + own, tolerance)
    allowed = likeliest_change(triangle, offset, tolerance + 2 * retraining.noise)
    return any(each.evidence > level and each.sign == found.sign for each in (known, allowed))


def lies_at_high_scores(triangle: Triangle, found: Change, move: float) -> bool:
    """Whether the positives that a change adds, or takes away, are mostly highly scored ones.

    No shift of all rows does that. Blocking those rows does, and so do labels that are really the
    predicted class. Earlier cohorts' labels of the same ages show how positives usually score.
    """
    if (scores := triangle.scores) is None:
        return False
    young = scores.cohort >= triangle.length - found.cohorts
    groups = young, ~young & (scores.age < found.cohorts)
    sizes = np.array([scores.positives[each].sum() for each in groups]).clip(0.0) + 1.0
    new, usual = np.array([scores.surplus[each].sum() for each in groups]) / sizes
    error = np.sqrt(max(scores.variance, 0.0) * (1.0 / sizes).sum())
    return bool(np.sign(move) * (new - usual) > _SCORE_SLACK + _SCORE_SIGMAS * error)


def _beyond_pace(triangle: Triangle, found: Change, offset: Floats | float) -> float:
    """The change's evidence if young cohorts' labels came at the pace of the older cohorts' labels.

    A thin feed, a backlog or a weekend hits every cohort on the same days. Drift does not.
    """
    onset = triangle.length - found.cohorts
    came, owed = triangle.by_arrival(0, onset, offset)
    before = slice(max(onset - _PACE_LOOK_BACK, 0), onset)
    usual = (came[before].sum() + _PACE_PRIOR) / (owed[before].sum() + _PACE_PRIOR)
    pace = (came + _PACE_PRIOR) / (usual * owed + _PACE_PRIOR)
    young = triangle.by_arrival(onset, triangle.length, offset)[1]
    paced = triangle.owed(offset) * (young @ pace) / (young.sum() + 1e-9)
    return float(_evidence(triangle, paced, found.sign)[found.cohorts - 1])


def _evidence(triangle: Triangle, owed: Floats, sign: int) -> Floats:
    """For each number of youngest cohorts, a Poisson ratio in which shocks discount the counts."""
    seen, owed = triangle.seen[::-1], owed[::-1]
    weight = 1.0 / (1.0 + triangle.shocks * owed)
    limit = _CLIP * np.sqrt(owed * weight) + np.minimum(owed, 1.0)
    surplus = np.clip((seen - owed) * weight, -limit, limit).cumsum()
    mean = (owed * weight).cumsum() + 1e-9
    count = np.maximum(mean + surplus, 1e-9)
    return np.asarray((count * np.log(count / mean) - surplus) * (sign * surplus > 0.0))
