"""What miscalibration cost: the saving that a recalibration, fitted on other rows, would bring."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from calwatch.analysis.checking.rows import JoinedOutcomes
from calwatch.analysis.checking.settings import AnalysisSettings
from calwatch.engine import money
from calwatch.engine.logodds import Floats, Ints
from calwatch.engine.measures.shifts import ShiftTest
from calwatch.errors import InputError

_MOST_SEGMENTS = 20
"""That get a recalibration of their own; each costs a cross-validated fit."""


def with_default_region(
    settings: AnalysisSettings, rows: JoinedOutcomes, name: str
) -> AnalysisSettings:
    """Under a money rule, the decision region is where its decisions are close."""
    rule = settings.money
    if (
        rule
        and rule.by_row
        and (rows.amount is None or (len(rows) and np.isnan(rows.amount).all()))
    ):
        raise InputError(
            f"{name}: --cost needs an amount, and no column 'amount' holds one. Name the column"
            " with --column amount=NAME, or give one for all rows with --amount"
        )
    if rule is None or settings.decision_region:
        return settings
    region = money.close_region(rule, rows.probability, rows.amount, rows.rows)
    return settings.changed(decision_region=region)


def price(
    rule: money.Rule | None, rows: JoinedOutcomes, shifts: Sequence[ShiftTest]
) -> dict[str, money.Effect]:
    """Each change's effect, by the change's name."""
    if rule is None or not len(rows):
        return {}
    from calwatch.engine.first_calibrator import in_folds

    rows, fold = in_folds(rows)
    return {
        change: money.effect(rule, before, after, rows)
        for change, before, after in _changes(rows, fold, shifts)
    }


def _changes(
    rows: JoinedOutcomes, fold: Ints, shifts: Sequence[ShiftTest]
) -> Iterator[tuple[str, Floats, Floats]]:
    given = rows.probability
    if rows.calibrated is not None:
        yield "Applying the calibrator", rows.score, given
    yield "Recalibrating", given, _refitted(rows, fold, np.zeros(len(rows), np.uint8))
    # Opposite errors cancel in one curve for all rows, but both cost money.
    common = shifts[0].figures.intercept or 0.0
    off = [s for s in shifts if s.shown and len(s.segment) == 1 and not s.band]
    off = [s for s in off if not s.low <= common <= s.high and rows.inside(s.segment).any()]
    off.sort(key=lambda shift: -shift.least * shift.figures.information)
    if off:
        name = off[0].segment[0][0]
        column = rows.columns[name]
        values = dict.fromkeys(s.segment[0][1] for s in off if s.segment[0][0] == name)
        groups = np.zeros(len(column.values), np.uint8)
        for number, value in enumerate(list(values)[:_MOST_SEGMENTS], 1):
            groups[column.values.index(value)] = number
        yield f"Recalibrating by {name}", given, _refitted(rows, fold, groups[column.codes])


def _refitted(rows: JoinedOutcomes, fold: Ints, group: NDArray[np.uint8]) -> Floats:
    from calwatch.engine.first_calibrator import first_calibrator

    result = np.empty(len(rows))
    for number in np.flatnonzero(np.bincount(group)):
        own = group == number
        result[own] = first_calibrator(
            rows.where(own), rows.probability[own], fold[own]
        ).out_of_fold
    return result
