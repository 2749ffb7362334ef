"""Weighted rows as the number of plain rows that would say as much.

With weights w1 for positives and w0 for negatives, a row's residual has (1 - p) w1 + p w0 times
the variance that its weight claims. Dividing an entry by that design effect lets the binomial
likelihood be used as it is. The weights are those usual for such rows over many periods: an
entry's own would shrink exactly the outcomes that are heavy, and so bias every estimate.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.window import Evidence
from calwatch.engine.logodds import Floats, Ints
from calwatch.engine.outcomes import Outcomes, add_up, number
from calwatch.engine.periods import PeriodNumber

_PERIODS = 30  # From which the usual weights are learnt, so that no one period sways them.
_BANDS_PER_LOGIT = 2.0  # Narrow enough to find a threshold, and wide enough to hold positives.
_PRIOR_ROWS = 1.0  # Of the usual weight, added to each group, since some have none of a class.

_Crossings = Sequence[tuple[str, ...]]


def effective(
    logged: Evidence, seen: Sequence[PeriodNumber], calibrator: Calibrator, crossings: _Crossings
) -> Evidence:
    """Each period that was seen, in effective rows."""

    @cache
    def block(age: int) -> dict[PeriodNumber, Outcomes]:
        periods = seen[::-1][age * _PERIODS : (age + 1) * _PERIODS]
        parts = {period: sums for period in periods if len(sums := logged(period))}
        return dict(zip(parts, plain_rows([*parts.values()], calibrator, crossings), strict=True))

    def of(period: PeriodNumber) -> Outcomes:
        sums = logged(period)
        if not len(sums):
            return sums
        return block(seen[::-1].index(period) // _PERIODS)[period]

    return of


def normalised(sums: Outcomes) -> Outcomes:
    """With sample weights whose mean is 1."""
    if sums.squares is None or sums.positive_squares is None:
        return sums
    by = sums.logged.sum() / sums.rows.sum()
    sums = replace(
        sums, squares=sums.squares * by**2, positive_squares=sums.positive_squares * by**2
    )
    return replace(sums, weight=sums.rows * by, positives=sums.positives * by)


def usual_weight(sums: Outcomes) -> float:
    """The rows' total weight over Kish's effective number of them."""
    if sums.squares is None or not sums.rows.any():
        return 1.0
    return float(sums.squares.sum() / sums.rows.sum())


def plain_rows(
    parts: list[Outcomes], calibrator: Calibrator, crossings: _Crossings
) -> list[Outcomes]:
    """Some periods' weighted rows, each entry divided by its design effect."""
    sums = Outcomes.concatenate(parts).under(calibrator)
    bands = np.floor(sums.logit * _BANDS_PER_LOGIT).astype(np.int64)
    bands -= bands.min()
    segments = (number([sums.columns[name].codes for name in names])[0] for names in crossings)
    period = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    of_positives, of_negatives = _weights_by_class(sums, [bands, *segments], period)
    effect = of_positives + sums.probability * (of_negatives - of_positives)

    # Where these weights imply more rows than were logged, sampling has lately become sparser.
    implied = sums.positives / of_positives + (sums.rows - sums.positives) / of_negatives
    group = number([period, bands])[0]
    effect *= np.maximum(add_up(group, implied) / add_up(group, sums.logged), 1.0)[group]
    effects = np.split(effect, np.flatnonzero(np.diff(period)) + 1)
    plain = (replace(part, count=None, squares=None, positive_squares=None) for part in parts)
    return [
        replace(part, weight=part.rows / each, positives=part.positives / each)
        for part, each in zip(plain, effects, strict=True)
    ]


def _weights_by_class(sums: Outcomes, groupings: list[Ints], period: Ints) -> tuple[Floats, Floats]:
    """For each entry, the weight of a positive and of a negative like its own."""
    squares, positive_squares = sums.sampling["squares"], sums.sampling["positive_squares"]
    negatives, negative_squares = sums.rows - sums.positives, squares - positive_squares
    alike = _matched(np.ones(len(sums)), sums.rows, squares)
    of_negatives = _matched(alike, negatives, negative_squares)
    for group in groupings:
        of_negatives *= _excess(of_negatives, negatives, negative_squares, group)

    # Positives are sampled like the negatives around them, or all alike: the latter if it leaves
    # more information. They are too few to show that a group has no heavy ones, only that it has.
    shapes = (_matched(each, sums.positives, positive_squares) for each in (of_negatives, alike))
    of_positives = max(shapes, key=lambda weights: (sums.positives / weights).sum())
    for group in groupings:
        of_positives *= _excess(of_positives, sums.positives, positive_squares, group).clip(1.0)
    of_negatives *= _excess(of_negatives, negatives, negative_squares, period).clip(1.0)
    return of_positives, of_negatives


def _matched(weights: Floats, rows: Floats, squares: Floats) -> Floats:
    """A multiple of `weights`, divided by which the rows' number and variance are equal."""
    effective_rows = float((rows / weights).sum())
    return weights * ((squares / weights**2).sum() / effective_rows if effective_rows else 1.0)


def _excess(weights: Floats, rows: Floats, squares: Floats, group: Ints) -> Floats:
    """The factor by which `weights` understate those of the rows in each entry's group."""
    variance, size = add_up(group, squares / weights**2), add_up(group, rows / weights)
    return np.asarray(((variance + _PRIOR_ROWS) / (size + _PRIOR_ROWS))[group])
