"""Figures for all rows and for each segment, overall and within the decision region."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.logodds import Floats
from calwatch.engine.measures.figures import Figures, figures
from calwatch.engine.measures.ranked import Counts, Ranked, rank_rows, rank_sums
from calwatch.engine.outcomes import Column, Outcomes, Segment

Crossing = Sequence[str]
"""The columns that define segments: none for all rows, one, or several crossed."""

Region = tuple[float, float]
"""Probabilities from the first to the second, both included."""

_Keep = NDArray[np.bool_] | slice


@dataclass(frozen=True)
class Measured:
    segment: Segment
    figures: Figures
    region: Figures | None = None
    """The figures within the decision region, if there is one."""


def measure_rows(
    probability: Floats,
    label: Counts,
    columns: Mapping[str, Column] | None = None,
    crossings: Sequence[Crossing] = ((),),
    region: Region | None = None,
) -> list[Measured]:
    """Exact figures for each segment that has rows, in the order of `crossings`, then by value."""
    p = np.ascontiguousarray(probability, dtype=np.float64)

    def rank(keep: _Keep, group: Counts | None) -> Ranked:
        return rank_rows(p[keep], label[keep], group)

    return [m for names in crossings for m in _measure(rank, p, columns or {}, names, region)]


def measure_sums(
    sums: Outcomes,
    probability: Floats,
    crossings: Sequence[Crossing] = ((),),
    region: Region | None = None,
    columns: Mapping[str, Column] | None = None,
) -> list[Measured]:
    """The figures that `measure_rows` gives if each row has its entry's `probability`.

    A row lies within 1/16 of its entry's log-odds. Under a calibrator of slope 1 that moves the
    mean probability by under 0.0001, the Brier score by under 1/32 and log loss by under 1/16,
    whatever the data. On 20,000 or more smoothly spread scores the Brier score and log loss
    stay within 0.0005, AUC within 0.001, ECE within 0.004, and intercept and slope within 0.005.
    Entries that are single rows or tied scores give exact figures, with or without weights.
    `columns` stand in for the table's own.
    """
    columns = sums.columns if columns is None else columns
    if sums.weight is None and sums.subject is None:
        return measure_rows(probability, sums.positives, columns, crossings, region)

    def rank(keep: _Keep, group: Counts | None) -> Ranked:
        own = sums if isinstance(keep, slice) else sums.where(keep)
        return rank_sums(own, probability[keep], group, sums.weighting)

    return [m for names in crossings for m in _measure(rank, probability, columns, names, region)]


def _measure(
    rank: Callable[[_Keep, Counts | None], Ranked],
    probability: Floats,
    columns: Mapping[str, Column],
    names: Crossing,
    region: Region | None,
) -> list[Measured]:
    if not len(probability):
        return [] if names else [Measured((), Figures(), region and Figures())]
    group, members = _number([columns[name] for name in names])
    segments = [tuple(zip(names, values, strict=True)) for values in members]
    whole = figures(rank(slice(None), group))
    if region is None:
        return list(map(Measured, segments, whole))
    within = [Figures()] * len(whole)
    inside = (probability >= region[0]) & (probability <= region[1])
    if inside.any():
        group = None if group is None else group[inside]
        present = [0] if group is None else np.flatnonzero(np.bincount(group)).tolist()
        for number, found in zip(present, figures(rank(inside, group)), strict=True):
            within[number] = found
    return list(map(Measured, segments, whole, within))


def _number(columns: Sequence[Column]) -> tuple[Counts | None, list[tuple[str, ...]]]:
    """Each row's group, numbered from 0 in the smallest type (which sorts fastest)."""
    group: Counts | None = None
    members: list[tuple[str, ...]] = [()]
    for column in columns:
        width = len(column.values)
        size = len(members) * width
        cell = column.codes.astype(np.min_scalar_type(size))
        if group is not None:
            cell += group.astype(cell.dtype) * cell.dtype.type(width)
        used = np.zeros(size, dtype=bool)
        used[cell] = True
        group = cell if used.all() else (np.cumsum(used, dtype=cell.dtype) - 1)[cell]
        cells = np.flatnonzero(used).tolist()
        members = [(*members[c // width], column.values[c % width]) for c in cells]
    return group, members
