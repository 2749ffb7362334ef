"""One filter over the cohorts, for the offset of their outcomes and the delay of their labels.

A cohort at age a has shown n(0), ..., n(a) positives. With E(t) the positives expected in all under
the offset t, and F(a | s) the delay curve stretched by s, the log-likelihood is

    sum(n) log E(t) - E(t) F(a | s) + sum over ages of n(age) log f(age | s)

A due cohort is the case F = 1, so due and young rows are one model.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from calwatch.engine.logodds import Floats
from calwatch.engine.nowcast.triangle import Triangle
from calwatch.engine.outcomes import add_up

OFFSETS = np.arange(-40, 41) * 0.06
"""The grid of t, in log-odds."""
STRETCHES = np.exp(0.17 * np.array([-8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8]))
"""The grid of s: from a quarter to four times the usual delay."""
_USUAL = len(STRETCHES) // 2

_WANDER, _WANDERS = 0.07, 8.0
"""The offset moves by about this many log-odds, this many times a year, which follows a ramp."""
_JUMP, _JUMPS = 0.6, 3.0
"""And it jumps by about this much, this many times a year."""
_RETURNS = 1.0
"""Times a year that a change simply ends, as an attack does."""
_DELAY_JUMPS = 1.0
"""Times a year that the delay changes. At first that looks just like a jump of the offset."""
_LIKELIEST_MOVE = 0.3
"""The most that any of these may be in one step, where steps are months."""
_DUE_COHORTS = 30
"""The filter starts this long before the young cohorts. Older ones would add nothing."""
_STRAY = 0.02
"""The share of labels that may come at any age, whatever the delay curve says."""
_TINY = 1e-12


@dataclass(frozen=True)
class OffsetEstimate:
    """Of the predictions about to be made, given all that has been seen."""

    offset: float
    """The posterior mean. While a change of delay could explain the labels, it is cautious."""
    size: float
    """The same if the delay has not changed."""
    stretch: float
    stretched: float
    """The probability that the delay has changed."""
    past: Floats
    """Each cohort's offset, with hindsight."""


def track(triangle: Triangle, since: Floats, steps_a_year: float) -> OffsetEstimate:
    """`since` is how far retraining has moved the scores' log-odds since each cohort.

    A retrain that raises the scores lowers the offset by as much, with no label needed.
    """
    likelihoods = _likelihoods(triangle, since)[-triangle.young - _DUE_COHORTS :]
    moves, stretches = _transitions(steps_a_year, int(np.abs(OFFSETS + since[0]).argmin()))
    belief = np.exp(-0.5 * ((OFFSETS + since[0]) / _JUMP) ** 2)[:, None] * stretches[_USUAL]
    beliefs = np.empty_like(likelihoods)
    for cohort, likelihood in enumerate(likelihoods):
        belief = (moves @ belief @ stretches) * likelihood
        belief = beliefs[cohort] = belief / belief.sum()
    later = np.ones_like(belief)
    for cohort in range(len(beliefs) - 1, 0, -1):
        later = moves.T @ (later * likelihoods[cohort]) @ stretches
        later /= later.max()
        beliefs[cohort - 1] *= later
    by_offset, by_stretch = beliefs.sum(axis=2), belief.sum(axis=0)
    past = by_offset @ OFFSETS / by_offset.sum(axis=1) + since[-len(beliefs) :]
    usual = belief[:, _USUAL] / by_stretch[_USUAL]
    size = float(usual @ OFFSETS)
    stretch = float(np.exp(by_stretch @ np.log(STRETCHES)))
    return OffsetEstimate(
        float(by_offset[-1] @ OFFSETS), size, stretch, float(1 - by_stretch[_USUAL]), past
    )


@cache
def _transitions(steps_a_year: float, start: int) -> tuple[Floats, Floats]:
    """For the offset, from column to row; and for the stretch, which is symmetric.

    `start` is the place on the grid of the first cohort's probabilities being right.
    """
    wander, jump, back, stretch = np.minimum(
        np.array([_WANDERS, _JUMPS, _RETURNS, _DELAY_JUMPS]) / steps_a_year, _LIKELIEST_MOVE
    )
    moves = (1 - wander - jump - back) * np.eye(len(OFFSETS))
    moves[start] += back
    for chance, size in ((wander, _WANDER), (jump, _JUMP)):
        kernel = np.exp(-0.5 * ((OFFSETS[:, None] - OFFSETS) / size) ** 2) + _TINY
        moves += chance * kernel / kernel.sum(axis=0)
    return moves, (1 - stretch) * np.eye(len(STRETCHES)) + stretch / len(STRETCHES)


def _likelihoods(triangle: Triangle, since: Floats) -> Floats:
    """By cohort, offset and stretch. Shocks discount a cohort's count, but not its labels' ages."""
    curves = triangle.stretched(STRETCHES)[triangle.followed] * (1 - _STRAY)
    curves += np.linspace(0.0, _STRAY, curves.shape[1])[:, None]
    known = curves[:, triangle.ages + 1]
    expected = triangle.expected_at(OFFSETS + since[:, None])[triangle.followed]
    owed = expected.transpose(1, 2, 0) @ known.transpose(1, 0, 2) + _TINY
    total = np.log(owed)
    total *= triangle.seen[:, None, None]
    total -= owed
    total /= (1.0 + triangle.shocks * triangle.owed())[:, None, None]
    total += _ages(triangle, curves, known)[:, None, :]
    total -= total.max(axis=(1, 2), keepdims=True)
    return np.maximum(np.exp(total, out=total), _TINY, out=total)


def _ages(triangle: Triangle, curves: Floats, known: Floats) -> Floats:
    """By cohort and stretch, the log-likelihood of the deliveries that brought its positives."""
    positives = triangle.positives[triangle.followed]
    stratum, cohort, age = np.nonzero(positives)
    steps, gaps = np.flatnonzero(triangle.delivered), np.ones(triangle.length, int)
    gaps[steps] = np.diff(steps, prepend=-1)
    before = (age + 1 - gaps[cohort + age]).clip(0)
    share = (curves[stratum, age + 1] - curves[stratum, before]) / known[stratum, cohort]
    terms = positives[stratum, cohort, age, None] * np.log(share)
    return np.array([add_up(cohort, each, triangle.length) for each in terms.T]).T
