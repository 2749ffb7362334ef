"""What a release must show."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from calwatch.checking import Check, Rows, parts
from calwatch.engine.logodds import expit, logit
from calwatch.engine.measures import Measured
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.measures.ranking import Comparison, compare
from calwatch.engine.measures.segments import Region
from calwatch.engine.measures.shifts import Part, Shift, judge
from calwatch.errors import InputError

RISK = 0.05
"""The most that a model within tolerance risks failing on calibration, over all its parts."""

_ONE_SIDED_95 = 1.6448536269514722
_MOST_REASONS = 8


def judge_parts(check: Check, precision: float) -> list[Shift]:
    """The first is the part that must have enough rows: the decision region, or else all rows."""
    region = check.settings.decision_region
    found = (Measured(r.segment, r.figures, r.region) for r in check.results)
    tested = parts.segment_parts(found, region)
    if region is None:
        tested += [shift for shift in check.shifts if shift.band and not shift.segment]
    else:
        tested = tested[1:] + _halves(check.rows, region)
    return judge(tested, check.settings.tolerance, RISK, precision)


def miscalibration(shifts: Sequence[Shift], region: Region | None) -> Iterator[str]:
    shown = [shift for shift in shifts if shift.shown]
    shown.sort(
        key=lambda shift: (shift is not shifts[0], bool(shift.segment and shift.band), -shift.least)
    )
    yield from (parts.describe(shift, region) for shift in shown[:_MOST_REASONS])
    if len(shown) > _MOST_REASONS:
        yield f"Also off: {parts.count(len(shown) - _MOST_REASONS, 'more part')} of the rows."


def too_few(shift: Shift, region: Region | None, precision: float) -> str:
    name, figures = parts.part_name(shift, region), shift.figures
    sentence = f"{name if shift.segment else name.capitalize()}: {parts.count(figures.n, 'row')}"
    sentence += f" cannot measure an error to within {precision:g} log-odds"
    if figures.information < 1e-3:
        return f"{sentence}."
    needed = math.ceil(figures.n * (Z95 / precision) ** 2 / figures.information)
    return f"{sentence}; that takes about {round(needed, 2 - len(str(needed))):,}."


def against_incumbent(rows: Rows, name: str) -> Comparison | None:
    if rows.incumbent is None:
        return None
    if missing := int(np.isnan(rows.incumbent).sum()):
        raise InputError(
            f"{name}: {parts.count(missing, 'row')} lack the incumbent's score; score every row"
            " with both models, or give the incumbent's AUC as a number"
        )
    positives = int(np.count_nonzero(rows.label))
    enough = min(positives, len(rows) - positives) >= 2
    return compare(rows.probability, rows.incumbent, rows.label) if enough else None


def poor_ranking(
    auc: float, floor: float | None, incumbent: float | None, comparison: Comparison | None
) -> Iterator[str]:
    if floor is not None and auc < floor:
        yield f"The AUC is {auc:.4f}, below the floor of {floor:g}."
    if incumbent is not None and auc < incumbent:
        yield f"The AUC is {auc:.4f}, below the incumbent's {incumbent:g}."
    if comparison and comparison.other_auc - auc > _ONE_SIDED_95 * comparison.error + 1e-12:
        yield (
            f"The AUC is {auc:.4f}, below the incumbent's {comparison.other_auc:.4f} on the same"
            " rows by more than chance explains."
        )


def _halves(rows: Rows, region: Region) -> list[Part]:
    """Opposite errors at the region's two ends would cancel in the whole of it."""
    inside = rows.where((rows.probability >= region[0]) & (rows.probability <= region[1]))
    middle = float(expit(logit(np.clip(region, 1e-4, 1 - 1e-4)).mean()))
    return parts.bands(inside, (region[0], middle, region[1]))
