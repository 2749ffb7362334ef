"""A model version's first calibrator, fitted on one table of held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Affine, Calibrator, CalibratorError, Step
from calwatch.engine.drift.curves import isotonic
from calwatch.engine.logodds import Floats, Ints, expit, logit
from calwatch.engine.measures.ranked import Counts
from calwatch.engine.measures.segments import measure_sums
from calwatch.engine.outcomes import BINS_PER_LOGIT, SCORE_FLOOR, Outcomes

FOLDS = 5

_FEE = 2.0
"""The log-likelihood, out of fold, by which a rung must beat the simpler ones."""

_ISOTONIC_EVENTS = 250


@dataclass(frozen=True)
class Fitted:
    calibrator: Calibrator
    """Fitted on all the rows."""
    method: str
    out_of_fold: Floats
    """Each row's probability from the same method, fitted without that row."""


def first_calibrator(score: Floats, label: Counts, fold: Ints) -> Fitted:
    """Climb from the identity only as far as the rows in each fold reward a fit on the others."""
    z = logit(np.clip(score, SCORE_FLOOR, 1 - SCORE_FLOOR))
    bins = np.floor(z * BINS_PER_LOGIT).astype(np.int64)
    bins -= bins.min()
    folds = [fold == number for number in range(FOLDS)]
    tables = [_sums(z[~held], label[~held], bins[~held]) for held in folds]
    best, loss = Fitted(Calibrator(), "identity", score), _loss(score, label)
    for method, rung in _RUNGS.items():
        try:
            whole, *partial = (Calibrator((rung(s),)) for s in [_sums(z, label, bins), *tables])
        except CalibratorError:
            continue
        probability = np.empty(len(score))
        for held, calibrator in zip(folds, partial, strict=True):
            probability[held] = calibrator.predict_proba(score[held])
        if (found := _loss(probability, label)) < loss - _FEE:
            best, loss = Fitted(whole, method, probability), found
    return best


def _prior_shift(sums: Outcomes, slope: float = 1.0) -> Affine:
    intercept = measure_sums(sums, expit(slope * sums.logit))[0].figures.intercept
    if intercept is None:
        raise CalibratorError("the rows are all of one class")
    return Affine(slope, intercept)


def _platt(sums: Outcomes) -> Affine:
    slope = measure_sums(sums, expit(sums.logit))[0].figures.slope
    if slope is None:
        raise CalibratorError("no slope fits")
    return _prior_shift(sums, slope)


def _isotonic(sums: Outcomes) -> Step:
    _platt(sums)  # Scores that rank backwards are refused, not flattened.
    if min(sums.positives.sum(), (sums.rows - sums.positives).sum()) < _ISOTONIC_EVENTS:
        raise CalibratorError("too few rows")
    return isotonic(sums, sums.logit, np.zeros(len(sums)))


_RUNGS: dict[str, Callable[[Outcomes], Step]] = {
    "prior_shift": _prior_shift,
    "platt": _platt,
    "isotonic": _isotonic,
}


def _sums(z: Floats, label: Counts, bins: Ints) -> Outcomes:
    rows, total, positives = (np.bincount(bins, w).astype(np.float64) for w in (None, z, label))
    return Outcomes(total[rows > 0] / rows[rows > 0], rows[rows > 0], positives[rows > 0])


def _loss(probability: Floats, label: Counts) -> float:
    given = np.where(label, probability, 1 - probability)
    return float(-np.log(np.maximum(given, SCORE_FLOOR)).sum())
