"""Positives by when they were predicted and how long their labels took: a run-off triangle.

Time is cut into *steps* of one or more periods, so that the table has the same size whatever the
period and the maturity. A *cohort* is the predictions of one step.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.engine.logodds import Floats, Ints
from calwatch.engine.stored import StoredFloats

MOST_AGES = 48
"""Steps in a maturity, which bounds the size of the stored table."""
LENGTH = 2 * MOST_AGES
"""Cohorts in the table, so that at least half of them are due."""

_FEWEST_COHORTS, _FEWEST_POSITIVES = 5, 30
"""For a delay curve. With so many, each of its shares has a standard error under 0.1."""
_BULK = 3
"""Positives withdrawn from one cohort at once. Fewer are ordinary corrections."""
_BLOCKS = (1, 3, 6)
"""Cohorts. Shocks that last some steps show only between blocks of that size."""
_ON_TRIAL = 4
"""The youngest cohorts, whose change is being tested and so must not count as a shock."""
_FEWEST_EXPECTED, _FEWEST_BLOCKS = 3.0, 3
"""Positives in a block, for its log rate to be near normal, and blocks, for a variance."""
_OUTLIER = 16.0
"""Times the median square: a difference counts for at most about 2.7 standard deviations."""
_TYPICAL_SHOCKS = 0.02
"""A variance of a difference in log rates. It keeps the largest blocks from deciding alone."""


@dataclass(frozen=True)
class Cohorts:
    """The latest LENGTH cohorts, oldest first."""

    newest: int
    counts: StoredFloats
    """Positives by cohort and by their label's age in steps, up to the maturity."""
    rows: StoredFloats
    raw: StoredFloats
    """The positives that the raw scores predict. No repair moves it."""
    sound: StoredFloats
    """0 for a cohort that was not followed from its start, or whose labels met an outage."""
    delivered: StoredFloats
    """1 for a step in which the feed brought any label."""
    overdue: StoredFloats
    """The positives that a step brought for cohorts past the maturity."""

    @classmethod
    def before(cls, step: int, maturity: int) -> Self:
        return cls(step - 1, np.zeros((LENGTH, maturity + 1)), *np.zeros((5, LENGTH)))

    @property
    def maturity(self) -> int:
        return int(self.counts.shape[1]) - 1

    @property
    def ages(self) -> Ints:
        return np.arange(LENGTH - 1, -1, -1)

    @property
    def steps(self) -> Ints:
        return self.newest - self.ages

    def index(self, step: int) -> int:
        return step - self.newest + LENGTH - 1

    def at(self, step: int) -> Self:
        """Move on to a later step, or look back from an earlier one."""
        by = step - self.newest
        if not by:
            return self
        moved = {k: _shifted(v, by) for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        if by > 0:
            moved["sound"][-by:] = 1.0
        else:
            moved["counts"] *= np.arange(self.maturity + 1) <= self.ages[:, None]
        return type(self)(step, **moved)

    def times(self, factor: float) -> Self:
        """In another unit of weight."""
        sums = ("counts", "rows", "raw", "overdue")
        return replace(self, **{name: getattr(self, name) * factor for name in sums})

    def arrived(self, step: int, cohorts: Ints, positives: Floats) -> Self:
        """Add the labels of a step, given by their cohorts' steps."""
        if (now := self.index(step)) < 0:
            return self
        counts, delivered, overdue = self.counts.copy(), self.delivered.copy(), self.overdue.copy()
        age, sound = step - cohorts, self.sound.copy()
        # Positives withdrawn in bulk were never there, and say nothing of the feed's pace.
        withdrawn = positives <= -_BULK
        held = withdrawn & (age <= now)
        hit = now - age[held]
        counts[hit] *= (1.0 + positives[held] / (counts[hit].sum(axis=1) + 1e-9)).clip(0.0)[:, None]
        sound[hit] = 0.0
        inside = (age <= self.maturity) & (age <= now) & ~withdrawn
        cells = now - age[inside], age[inside]
        if positives.sum() <= -_BULK:
            # Where new positives outnumber those withdrawn, only a shortfall shows the withdrawal.
            usual = self.counts[cells[0] - 1, cells[1]]
            sound[cells[0][positives[inside] < usual / 2 - _BULK]] = 0.0
        np.add.at(counts, cells, positives[inside])
        overdue[now] += positives[(age > self.maturity) & ~withdrawn].sum()
        delivered[now] = 1.0
        # A correction can take away a positive that the table never held.
        counts = counts.clip(0.0)
        return replace(self, counts=counts, sound=sound, delivered=delivered, overdue=overdue)

    def predicted(self, sizes: dict[int, Floats]) -> Self:
        """Set the rows and raw positives of some cohorts."""
        table = np.array([self.rows, self.raw])
        for step, size in sizes.items():
            table[:, self.index(step)] = size
        return replace(self, rows=table[0], raw=table[1])

    def curve(self, horizon: int) -> Floats | None:
        """The share of a cohort's positives that is known at each age, of those at `horizon`.

        Only ages that fell on a delivery count. A feed that comes once a month is looked at just
        after it came, so that is also how it must be learnt.
        """
        old = slice(0, LENGTH - horizon)
        known = self.counts[old, : horizon + 1].cumsum(axis=1) * self.sound[old, None]
        final = known[:, -1]
        if np.count_nonzero(final) < _FEWEST_COHORTS or final.sum() < _FEWEST_POSITIVES:
            return None
        seen = np.lib.stride_tricks.sliding_window_view(self.delivered, horizon + 1)
        part, whole = (known * seen).sum(axis=0), final @ seen
        ages = np.flatnonzero(whole)
        share = np.interp(np.arange(horizon + 1), ages, part[ages] / whole[ages])
        rising = np.maximum.accumulate(share) + np.minimum.accumulate(share[::-1])[::-1]
        return np.asarray(rising / 2.0)

    def flow(self, curve: Floats) -> tuple[Floats, Floats]:
        """The positives that each step brought, and those that the raw scores made due in it."""
        when = np.arange(LENGTH)[:, None] + np.arange(len(curve))
        got = np.bincount(when.ravel(), (self.counts[:, : len(curve)] * self.followed).ravel())
        owed = np.convolve(self.raw, np.diff(curve, prepend=0.0))
        return got[:LENGTH].astype(np.float64), owed[:LENGTH]

    @property
    def followed(self) -> Floats:
        return (self.rows > 0.0)[:, None].astype(np.float64)

    def shares(self, curve: Floats, step: int) -> Floats:
        """How much of each cohort's positives should be known by the end of a step."""
        return np.append(0.0, curve)[np.clip(step - self.steps + 1, 0, len(curve))]


def shock_variance(positives: Floats, expected: Floats) -> float:
    """The variance of a cohort's log rate beyond chance, as it counts in a long average.

    It comes from the differences between neighbouring blocks of cohorts, in which a lasting
    change shows only once.
    """
    totals = np.zeros((2, len(positives) + 1))
    totals[:, 1:] = np.cumsum([positives, expected], axis=1)
    found = 0.0
    for size in _BLOCKS:
        got, due = totals[:, size:] - totals[:, :-size]
        rate, noise = np.log((got + 0.5) / (due + 0.5)), 1.0 / (np.maximum(got, due) + 0.5)
        usable = (due[size:] > _FEWEST_EXPECTED) & (due[:-size] > _FEWEST_EXPECTED)
        usable[-size - _ON_TRIAL :] = False
        if usable.sum() < _FEWEST_BLOCKS * size:
            continue
        squares = (rate[size:] - rate[:-size])[usable] ** 2
        chance = (noise[size:] + noise[:-size])[usable]
        squares = np.minimum(squares, _OUTLIER * np.median(squares) + chance)
        found = max(
            found, size * np.average(squares - chance, weights=1 / (chance + _TYPICAL_SHOCKS)) / 2.0
        )
    return float(found)


def _shifted(values: Floats, by: int) -> Floats:
    moved = np.zeros_like(values)
    if 0 < by < LENGTH:
        moved[:-by] = values[by:]
    elif -LENGTH < by < 0:
        moved[-by:] = values[:by]
    return moved
