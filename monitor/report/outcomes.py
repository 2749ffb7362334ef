"""Outcomes as weighted entries, so that rows and roll-ups are drawn by the same code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.logodds import Floats, Ints, expit, logit
from calwatch.engine.measures import wilson
from calwatch.engine.measures.figures import FARTHEST
from calwatch.engine.sums import SCORE_FLOOR, Column, Segment, Sums

_FINE = 64
"""Fine bins per unit of log-odds."""
_BINS = int(2 * FARTHEST * _FINE) + 1

_EVENTS_PER_BUCKET = 12
_BUCKETS = (3, 10)
_SLIVER = 0.3
"""The least weight of a bucket, as a share of an even one's."""


@dataclass(frozen=True)
class Rates:
    """Sums for each of some buckets or spans of time. Rates are NaN where there are no rows."""

    rows: Floats
    positives: Floats
    expected: Floats
    raw_expected: Floats

    @property
    def predicted(self) -> Floats:
        return self._per_row(self.expected)

    @property
    def raw(self) -> Floats:
        return self._per_row(self.raw_expected)

    @property
    def observed(self) -> Floats:
        return self._per_row(self.positives)

    @property
    def interval(self) -> tuple[Floats, Floats]:
        return wilson(self.positives, self.rows)

    @property
    def recalibrated(self) -> bool:
        return not np.allclose(self.expected, self.raw_expected, rtol=0.01, atol=0)

    def merged(self, starts: Ints) -> "Rates":
        return Rates(*(np.add.reduceat(sums, starts) for sums in vars(self).values()))

    def buckets(self) -> Ints:
        """For fine bins: where each bucket starts.

        Equal shares of rows would leave rare events to the last bucket, and equal shares of
        events would leave most rows to the first. The weight here lies between the two.
        """
        used = np.flatnonzero(self.rows)
        if not len(used):
            return np.zeros(1, np.int64)
        p = np.clip(self.predicted[used], SCORE_FLOOR, 1 - SCORE_FLOOR)
        weight = self.rows[used] * np.sqrt(p * (1 - p))
        rarer = min(self.positives.sum(), (self.rows - self.positives).sum())
        number = np.clip(rarer // _EVENTS_PER_BUCKET, *_BUCKETS)
        before = (np.cumsum(weight) - weight) / weight.sum() * number
        starts = [0]
        # Tied scores make heavy bins, which must not leave a sliver of a bucket between them.
        for cut in np.abs(before[:, None] - np.arange(1, number)).argmin(axis=0).tolist():
            if before[starts[-1]] + _SLIVER <= before[cut] <= number - _SLIVER:
                starts.append(cut)
        return np.append(0, used[starts[1:]])

    def _per_row(self, sums: Floats) -> Floats:
        return sums / np.where(self.rows > 0, self.rows, np.nan)


@dataclass(frozen=True)
class Outcomes:
    """Parallel arrays. An entry stands for `rows` rows, or for one if that is None."""

    score: Floats
    probability: Floats
    positives: NDArray[Any]
    rows: Floats | None
    columns: Mapping[str, Column]
    time: Ints | None = None
    amount: Floats | None = None

    def __len__(self) -> int:
        return len(self.score)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One or more that have the same arrays and columns."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, array in vars(parts[0]).items()
            if isinstance(array, np.ndarray)
        }
        columns = {name: _joined([p.columns[name] for p in parts]) for name in parts[0].columns}
        return replace(parts[0], **arrays, columns=columns)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self)) if self.rows is None else self.rows

    def sums(self) -> Sums:
        return Sums(logit(self.score), self.weights, self.positives, self.columns)

    def members(self, segment: Segment) -> Ints | slice:
        if not segment:
            return slice(None)
        keep = np.ones(len(self), dtype=bool)
        for name, value in segment:
            column = self.columns.get(name)
            if column is None or value not in column.values:
                return slice(0)
            keep &= column.codes == column.values.index(value)
        return np.flatnonzero(keep)

    def by(self, place: Ints, size: int, segments: Sequence[Segment]) -> Iterator[Rates]:
        """For each segment, its sums at each of `size` places. A place of `size` is dropped."""
        for segment in segments:
            own = self.members(segment)
            rows = None if self.rows is None else self.rows[own]
            expected = (
                p[own] if rows is None else p[own] * rows for p in (self.probability, self.score)
            )
            at, weights = place[own], (rows, self.positives[own], *expected)
            yield Rates(*(np.bincount(at, w, size)[:size].astype(np.float64) for w in weights))

    def by_probability(self, segments: Sequence[Segment]) -> Iterator[Rates]:
        """In fine bins, to be merged into buckets."""
        log_odds = np.clip(logit(self.probability), -FARTHEST, FARTHEST)
        return self.by(((log_odds + FARTHEST) * _FINE).astype(np.int64), _BINS, segments)


def lower_edges(bins: Ints) -> Floats:
    """The probability at which each fine bin begins."""
    return np.where(bins > 0, expit(bins / _FINE - FARTHEST), 0.0)


def _joined(columns: Sequence[Column]) -> Column:
    values = sorted({value for column in columns for value in column.values})
    code = {value: number for number, value in enumerate(values)}
    recoded = (np.array([code[v] for v in c.values], np.int64)[c.codes] for c in columns)
    return Column(tuple(values), np.concatenate(list(recoded)))
