"""Stopping where rows were sampled by outcome within subjects.

A subject's earliest row stands for its others only if none was dropped for its outcome. Otherwise
the counted rows hold another share of the positives than their scores predict, whatever the drift.
"""

import math
from collections.abc import Iterable

import numpy as np

from calwatch.engine.logodds import expit
from calwatch.engine.tally import Tally
from calwatch.errors import InputError
from calwatch.rollups.layout import LOGIT_UNIT, SUMS
from calwatch.rollups.weights import population

_STANDARD_ERRORS = 4
"""Chance goes this far in one look of 30,000."""
_LEAST_LOG_RATIO = 0.1
"""A smaller difference, in the weights or in the positives, is within the usual tolerance."""


def refuse_sampling_within_subjects(model: str, due: Iterable[Tally]) -> None:
    """Raise if the counted rows of these periods lack positives that are light, or the reverse."""
    found = expected = variance = 0.0
    totals = np.zeros(4)
    for tally in due:
        counted, every = (population(tally, SUMS["due"], every) for every in (False, True))
        if not (predicted := _predicted(every)):
            continue
        share = min(_predicted(counted) / predicted, 1)
        found += counted["positives"].sum()
        expected += share * every["positives"].sum()
        # The negatives that were kept stand for the others, so the share is itself uncertain.
        squares = every["positive_squares"].sum()
        sampling = every["squares"].sum() * (every["positives"].sum() / every["rows"].sum()) ** 2
        variance += share * (1 - share) * (squares + sampling)
        totals += squares, *(every[name].sum() for name in ("positives", "squares", "rows"))
    if not totals.all():
        return
    heavier = math.log(totals[0] / totals[1] / (totals[2] / totals[3]))
    excess = (found - expected) * math.copysign(1, heavier)
    least = max(_STANDARD_ERRORS * math.sqrt(variance), _LEAST_LOG_RATIO * expected)
    if abs(heavier) > _LEAST_LOG_RATIO and excess > least:
        raise InputError(
            f"models.{model}: its rows seem to be sampled by outcome within each subject. The"
            " monitor takes one row of a subject in each maturity, and those hold"
            f" {found / expected:.0%} of their share of the positives, so any verdict would be"
            " false. When sampling, keep or drop a subject's rows together. `calwatch check` can"
            " judge the log as it is"
        )


def _predicted(tally: Tally) -> float:
    tally = tally.by("bin")
    tally = tally.where(tally["rows"] > 0)
    return float(tally["rows"] @ expit(tally["logit"] / LOGIT_UNIT / tally["rows"]))
