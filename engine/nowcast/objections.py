"""Whether young rows contradict a change of calibrator."""

from collections.abc import Mapping

import numpy as np

from calwatch.engine.nowcast.triangle import Triangle
from calwatch.engine.outcomes import Segment

_CLEARLY = 4.0
"""Nats by which young rows must favour the calibrator in force."""
_LATEST = 1 / 3
"""The share of the maturity whose cohorts stand for the rows that are being predicted now."""
_SIGMAS = 3.0
"""Standard errors by which the positives so far must exceed all that a calibrator expects."""


def objection(
    before: Mapping[Segment, Triangle], after: Mapping[Segment, Triangle], cohorts: int | None
) -> Segment | None:
    """The first of all rows and the segments whose latest cohorts favour the old probabilities.

    `cohorts` says how many the change is about, if that is known.
    """
    for segment, old in before.items():
        if _is_exceeded(old, after[segment]):
            return segment
        latest = slice(-(cohorts or max(round(_LATEST * old.young), 1)), None)
        if (
            old.followed.any()
            and old.advantage(old.owed(), after[segment].owed(), latest) > _CLEARLY
        ):
            return segment
    return None


def _is_exceeded(old: Triangle, new: Triangle) -> bool:
    """Rows with no delay curve still give a lower bound: the positives that have come already."""
    unknown = ~old.followed
    seen = old.positives[unknown].sum(axis=2).cumsum(axis=1)
    before, after = (each.expected[unknown].cumsum(axis=1) for each in (old, new))
    return bool(((after < before) & (seen > after + _SIGMAS * np.sqrt(after + 1.0))).any())
