"""Predicted and observed rates, by bucket of probability or by span of time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from calwatch.engine.logodds import Floats, Ints, expit, logit
from calwatch.engine.measures import wilson
from calwatch.engine.measures.figures import FARTHEST
from calwatch.engine.measures.variance import design_effect
from calwatch.engine.outcomes import SCORE_FLOOR, Outcomes, Segment, add_up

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
    count: Floats
    """The rows that were logged."""
    variance: Floats
    """`rows` times their design effect."""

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
        return wilson(self.independent * self.observed, self.independent)

    @property
    def independent(self) -> Floats:
        """The plain rows that would measure each rate as closely."""
        return self.rows**2 / np.where(self.rows > 0, self.variance, 1.0)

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
        events = self.independent[used] @ self.observed[used]
        rarer = min(events, self.independent.sum() - events)
        number = int(np.clip(np.rint(rarer) // _EVENTS_PER_BUCKET, *_BUCKETS))
        before = (np.cumsum(weight) - weight) / weight.sum() * number
        starts = [0]
        # Tied scores make heavy bins, which must not leave a sliver of a bucket between them.
        for cut in np.abs(before[:, None] - np.arange(1, number)).argmin(axis=0).tolist():
            if before[starts[-1]] + _SLIVER <= before[cut] <= number - _SLIVER:
                starts.append(cut)
        return np.append(0, used[starts[1:]])

    def _per_row(self, sums: Floats) -> Floats:
        return sums / np.where(self.rows > 0, self.rows, np.nan)


def by_place(
    outcomes: Outcomes, place: Ints, size: int, segments: Sequence[Segment], width: int = 1
) -> Iterator[Rates]:
    """For each segment, its sums at each of `size` places. A place of `size` is dropped.

    Runs of `width` places share a design effect.
    """
    probabilities = outcomes.probability, outcomes.score
    for segment in segments:
        own = np.flatnonzero(outcomes.inside(segment)) if segment else slice(None)
        rows = None if outcomes.weight is None else outcomes.weight[own]
        expected = (p[own] if rows is None else p[own] * rows for p in probabilities)
        count = rows if outcomes.count is None else outcomes.count[own]
        at, terms = place[own], (rows, outcomes.positives[own], *expected, count)
        sums, effect = [add_up(at, term, size + 1) for term in terms], np.ones(size + 1)
        if outcomes.count is not None or outcomes.subject is not None:
            part = outcomes.where(outcomes.inside(segment))
            effect = design_effect(part, part.probability, at // width, size + 1)
            effect = effect[np.arange(len(effect)) // width]
        yield Rates(*(each[:size] for each in (*sums, sums[0] * effect)))


def by_probability(outcomes: Outcomes, segments: Sequence[Segment]) -> Iterator[Rates]:
    """For each segment, its sums in fine bins, which `Rates.merged` joins into buckets."""
    log_odds = np.clip(logit(outcomes.probability), -FARTHEST, FARTHEST)
    # A subject's rows spread over many fine bins, which are shown merged.
    width = 1 if outcomes.subject is None else _FINE
    bins = ((log_odds + FARTHEST) * _FINE).astype(np.int64)
    return by_place(outcomes, bins, _BINS, segments, width)


def lower_edges(bins: Ints) -> Floats:
    """The probability at which each fine bin begins."""
    return np.where(bins > 0, expit(bins / _FINE - FARTHEST), 0.0)
