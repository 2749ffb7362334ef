"""The parts of the rows in which an error is looked for, and their names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from calwatch.analysis.checking.rows import JoinedOutcomes
from calwatch.core.wording import count, percent, segment_name
from calwatch.engine.measures import Figures, measure_sums
from calwatch.engine.measures.segments import Region
from calwatch.engine.measures.shifts import Part, ShiftTest
from calwatch.engine.outcomes import Column

if TYPE_CHECKING:
    from calwatch.analysis.checking.result import Result

BAND_EDGES = (0.0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.0)
"""Fixed, so that an error among rare or sure rows is not diluted in a decile of commoner ones."""


def bands(rows: JoinedOutcomes, edges: Sequence[float] = BAND_EDGES) -> list[Part]:
    """A part for each range of probability that holds some of the rows, but not all."""
    codes = np.zeros(len(rows), dtype=np.uint8)
    for edge in edges[1:-1]:
        codes += rows.probability >= edge
    ranges = {str(i): band for i, band in enumerate(pairwise(edges))}
    band = {"band": Column(tuple(ranges), codes)}  # type: ignore[arg-type]
    found = measure_sums(rows, rows.probability, [("band",)], columns=band)
    return [Part((), ranges[m.segment[0][1]], m.figures) for m in found if len(found) > 1]


def segment_parts(results: Iterable[Result], region: Region | None) -> list[Part]:
    """Each segment whole, and within the decision region."""
    parts = []
    for item in (result for result in results if result.period is None):
        parts.append(Part(item.segment, None, item.figures))
        if item.region and (item.region.n or not item.segment):
            parts.append(Part(item.segment, region, item.region))
    return parts


def part_name(part: Part, region: Region | None) -> str:
    if part.band is None:
        return segment_name(part.segment)
    span = f"{100 * part.band[0]:.3g}% to {100 * part.band[1]:.3g}%"
    where = f"decision region ({span})" if part.band == region else f"probabilities of {span}"
    return f"{segment_name(part.segment)}, {where}" if part.segment else where


def subject(part: Part, region: Region | None) -> str:
    """A part's name at the start of a sentence. A column's name keeps its case."""
    name = part_name(part, region)
    return name if part.segment else name.capitalize()


def rates(figures: Figures) -> str:
    return (
        f"predicted {percent(figures.mean_probability)}, observed {percent(figures.observed_rate)}"
    )


def describe(shift: ShiftTest, region: Region | None) -> str:
    """One sentence on an error that is shown: where, which way, and how much."""
    figures = shift.figures
    size = f"{abs(figures.intercept):.2f}" if figures.intercept else f"at least {shift.least:.2f}"
    return (
        f"{subject(shift, region)}: {rates(figures)} in {count(figures.n, 'row')};"
        f" {shift.outcome.replace('_', ' ')} by {size} log-odds."
    )
