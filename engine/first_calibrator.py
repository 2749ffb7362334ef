"""A model version's first calibrator, chosen as a repair is, on one table of held-out rows."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.period import PooledPeriods
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.selection import NoFit, select
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.logodds import Floats, Ints, logit
from calwatch.engine.measures.ranked import Counts
from calwatch.engine.outcomes import SCORE_FLOOR, Outcomes, pool

FOLDS = 5


@dataclass(frozen=True)
class Fitted:
    calibrator: Calibrator
    """Fitted on all the rows."""
    out_of_fold: Floats
    """Each row's probability from a calibrator that was chosen and fitted without that row."""


def first_calibrator(score: Floats, label: Counts, fold: Ints) -> Fitted:
    z = logit(np.clip(score, SCORE_FLOOR, 1 - SCORE_FLOOR))
    rows = Outcomes(z, None, label)
    parts = [pool([rows.where(fold == number)], ()) for number in range(FOLDS)]
    probability = np.empty(len(score))
    for number in range(FOLDS):
        without = _selected(parts[:number] + parts[number + 1 :])
        probability[fold == number] = without.predict_proba(score[fold == number])
    return Fitted(_selected(parts), probability)


def _selected(parts: list[Outcomes]) -> Calibrator:
    sums, identity = pool(parts, ()), Calibrator()
    pooled = PooledPeriods(sums, 1.0, first=0, last=0, rows=int(sums.rows.sum()))
    found = select(pooled, Policy(periods_per_year=1.0), Shocks(), identity, identity)
    return identity if isinstance(found, NoFit) else found.calibrator
