"""A model version's first calibrator, chosen as a repair is, on one table of held-out rows."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.period import PooledPeriods
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.selection import NoFit, select
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.logodds import Floats, Ints, logit
from calwatch.engine.measures.variance import design_effect
from calwatch.engine.outcomes import SCORE_FLOOR, Outcomes, pool
from calwatch.engine.periods import PERIOD_ZERO

FOLDS = 5

_Rows = TypeVar("_Rows", bound=Outcomes)


@dataclass(frozen=True)
class Fitted:
    calibrator: Calibrator
    """Fitted on all the rows."""
    out_of_fold: Floats
    """Each row's probability from a calibrator that was chosen and fitted without that row."""


def in_folds(rows: _Rows) -> tuple[_Rows, Ints]:
    """The same outcomes, and each entry's fold. It depends on their content, not their order.

    A subject's rows share a fold. Otherwise an entry of several trials is dealt out among all.
    """
    random = np.random.default_rng(0)
    if rows.subject is not None:
        return rows, random.permutation(rows.subject.max() + 1)[rows.subject] % FOLDS
    keys = [rows.weight, rows.amount, *(c.codes for c in rows.columns.values()), rows.positives]
    rows = rows.take(np.lexsort([*(key for key in keys if key is not None), rows.raw]))
    if (rows.logged == 1).all():
        return rows, random.permutation(len(rows)) % FOLDS
    positives, negatives = (
        random.multinomial(np.rint(each).astype(np.int64), [1 / FOLDS] * FOLDS)
        for each in (rows.events, rows.logged - rows.events)
    )
    entry, fold = dealt = np.nonzero(positives + negatives)
    weight = None if rows.count is None else (rows.rows / rows.count)[entry]
    trials, events = (each[dealt].astype(float) for each in (positives + negatives, positives))
    return rows.take(entry).counting(trials, events, weight), fold


def first_calibrator(outcomes: Outcomes, score: Floats, fold: Ints) -> Fitted:
    # A candidate's penalty is set against the loss of as many independent rows as these are worth.
    (effect,) = design_effect(outcomes, score, np.zeros(len(score), np.int64), 1)
    z = logit(np.clip(score, SCORE_FLOOR, 1 - SCORE_FLOOR))
    rows = Outcomes(z, outcomes.rows / effect, outcomes.positives / effect)
    parts = [pool([rows.where(fold == number)], ()) for number in range(FOLDS)]
    probability = np.empty(len(score))
    for number in range(FOLDS):
        without = _selected(parts[:number] + parts[number + 1 :])
        probability[fold == number] = without.predict_proba(score[fold == number])
    return Fitted(_selected(parts), probability)


def _selected(parts: list[Outcomes]) -> Calibrator:
    sums, identity = pool(parts, ()), Calibrator()
    pooled = PooledPeriods(
        sums, 1.0, first=PERIOD_ZERO, last=PERIOD_ZERO, rows=int(sums.rows.sum())
    )
    found = select(pooled, Policy(periods_per_year=1.0), Shocks(), identity, identity)
    return identity if isinstance(found, NoFit) else found.calibrator
