"""The parts of the rows in which an error is looked for, and their names."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from calwatch.checking.rows import Rows
from calwatch.engine.measures import Measured, measure_rows
from calwatch.engine.measures.segments import Region
from calwatch.engine.measures.shifts import Part, Shift
from calwatch.engine.sums import Column, Segment

BAND_EDGES = (0.0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.0)
"""Fixed, so that an error among rare or sure rows is not diluted in a decile of commoner ones."""


def bands(rows: Rows, edges: Sequence[float] = BAND_EDGES) -> list[Part]:
    """A part for each range of probability that holds some of the rows, but not all."""
    codes = np.zeros(len(rows), dtype=np.uint8)
    for edge in edges[1:-1]:
        codes += rows.probability >= edge
    ranges = {str(i): band for i, band in enumerate(pairwise(edges))}
    band = {"band": Column(tuple(ranges), codes)}  # type: ignore[arg-type]
    found = measure_rows(rows.probability, rows.label, band, [("band",)])
    return [Part((), ranges[m.segment[0][1]], m.figures) for m in found if len(found) > 1]


def segment_parts(measured: Iterable[Measured], region: Region | None) -> list[Part]:
    """Each segment whole, and within the decision region."""
    parts = []
    for item in measured:
        parts.append(Part(item.segment, None, item.figures))
        if item.region and (item.region.n or not item.segment):
            parts.append(Part(item.segment, region, item.region))
    return parts


def segment_name(segment: Segment) -> str:
    return (
        ", ".join(f"{column} = {value or '(missing)'}" for column, value in segment) or "all rows"
    )


def part_name(part: Part, region: Region | None) -> str:
    if part.band is None:
        return segment_name(part.segment)
    span = f"{100 * part.band[0]:.3g}% to {100 * part.band[1]:.3g}%"
    where = f"decision region ({span})" if part.band == region else f"probabilities of {span}"
    return f"{segment_name(part.segment)}, {where}" if part.segment else where


def describe(shift: Shift, region: Region | None) -> str:
    """One sentence on an error that is shown: where, which way, and how much."""
    name, figures = part_name(shift, region), shift.figures
    size = f"{abs(figures.intercept):.2f}" if figures.intercept else f"at least {shift.least:.2f}"
    return (
        f"{name if shift.segment else name.capitalize()}: predicted"
        f" {percent(figures.mean_probability)}, observed {percent(figures.observed_rate)} in"
        f" {count(figures.n, 'row')}; {shift.outcome.replace('_', ' ')} by {size} log-odds."
    )


def percent(share: float | None) -> str:
    """With enough digits to tell rare events apart."""
    if share is None:
        return "-"
    near = min(share, 1 - share)
    return f"{share:.{1 if near == 0 or near >= 0.1 else 2 if near >= 0.001 else 4}%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
