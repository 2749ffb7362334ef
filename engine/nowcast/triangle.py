"""Positives by when they were predicted and how long their labels took: a run-off triangle.

Time is cut into *steps* of one or more periods. A *cohort* is the predictions of one step, and a
*stratum* those whose wait until they are due is about the same.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.labels.cohorts import shock_variance
from calwatch.engine.logodds import Floats, Ints, expit, logit
from calwatch.engine.outcomes import add_up

FEWEST_COHORTS, FEWEST_POSITIVES = 3, 60
"""A stratum has a delay curve once each age is seen in this many due cohorts and positives."""
_TINY = 1e-9


@dataclass(frozen=True)
class PositiveScores:
    """How the positives that have come were scored, in parallel arrays."""

    cohort: Ints
    age: Ints
    positives: Floats
    surplus: Floats
    """The sum of their raw log-odds, less the mean that their cohort's positives should have."""
    variance: float
    """Of one positive's log-odds."""


@dataclass(frozen=True)
class Triangle:
    """Cohorts are oldest first. The last is the newest step, and so is its label's arrival."""

    positives: Floats
    """By stratum, cohort and the label's age in steps."""
    rows: Floats
    """By stratum and cohort, as are the next two."""
    expected: Floats
    """The sum of the probabilities: the positives that will have come when the cohort is due."""
    variance: Floats
    """The sum of p (1 - p): how fast `expected` moves with an offset."""
    maturities: Ints
    """By stratum, in steps."""
    delivered: NDArray[np.bool_]
    """By step: whether the feed brought any label. A label can only be seen in such a step."""
    unit: float = 1.0
    """The sample weight that counts as one row, chosen so that the positives are Poisson counts."""
    scores: PositiveScores | None = None

    @classmethod
    def of(
        cls,
        shape: tuple[int, int, int],
        predicted: tuple[Ints, Floats],
        labelled: tuple[Ints, Floats],
        maturities: Ints,
        delivered: NDArray[np.bool_],
    ) -> Self:
        """From entries' places and their weighted sums, a row of each array for each.

        Predictions have a stratum and a cohort; and with z the raw log-odds, the sums of 1, p,
        p (1 - p), p z and p z². Labels also have an age; and over positives, the sums of 1, of the
        weight itself and of z, which is 0 where it was not kept.
        """
        (where, sums), (when, (weights, squares, log_odds)) = predicted, labelled
        unit = (
            float(squares.sum() / weights.sum()) if min(weights.sum(), squares.sum()) > 0 else 1.0
        )
        cell, place = (
            np.ravel_multi_index(tuple(where), shape[:2]),
            np.ravel_multi_index(tuple(when), shape, "clip"),
        )
        by_cell = [
            add_up(cell, each / unit, math.prod(shape[:2])).reshape(shape[:2]) for each in sums
        ]
        rows, expected, variance, first, second = by_cell
        positives = add_up(place, weights / unit, math.prod(shape)).reshape(shape).clip(0.0)
        mean = first / (expected + _TINY)
        spread = float((second - first * mean).sum() / (expected.sum() + _TINY))
        scored = weights * (log_odds != 0)
        surplus = (log_odds - scored * mean[when[0], when[1]]) / unit
        scores = PositiveScores(when[1], when[2], scored / unit, surplus, spread)
        return cls(positives, rows, expected, variance, maturities, delivered, unit, scores)

    def without(self, part: Self) -> Self:
        """The same cohorts, less some of their rows."""
        by = part.unit / self.unit
        positives, rows, expected, variance = (
            (getattr(self, name) - by * getattr(part, name)).clip(0.0)
            for name in ("positives", "rows", "expected", "variance")
        )
        return replace(self, positives=positives, rows=rows, expected=expected, variance=variance)

    @property
    def length(self) -> int:
        return len(self.delivered)

    @cached_property
    def ages(self) -> Ints:
        """Each cohort's, at most the longest maturity."""
        return np.arange(self.length)[::-1].clip(max=int(self.positives.shape[2]) - 1)

    @cached_property
    def due(self) -> NDArray[np.bool_]:
        """By stratum and cohort."""
        return (np.arange(self.length)[::-1] >= self.maturities[:, None]) & (self.rows > 0)

    @cached_property
    def curves(self) -> Floats:
        """By stratum, the share of a cohort's positives known at each age; 0 where it is unknown.

        Only ages that fell on a delivery count. A feed that comes once a week is looked at just
        after it came, so that is also how it must be learnt.
        """
        width = self.positives.shape[2]
        curves = np.zeros((len(self.rows), width))
        for stratum, due in enumerate(self.due):
            known, seen = self.positives[stratum, due].cumsum(axis=1), self._looks[due]
            part, whole = (known * seen).sum(axis=0), known[:, -1] @ seen
            if seen.sum(axis=0).min() >= FEWEST_COHORTS and whole.min() >= FEWEST_POSITIVES:
                curves[stratum] = np.maximum.accumulate((part + 0.5) / (whole + 0.5))
        return curves

    @cached_property
    def _looks(self) -> NDArray[np.bool_]:
        """By cohort and age: whether a delivery came then."""
        width = self.positives.shape[2]
        padded = np.append(self.delivered, np.ones(width - 1, bool))
        return np.lib.stride_tricks.sliding_window_view(padded, width)

    @cached_property
    def followed(self) -> NDArray[np.bool_]:
        """The strata that have a delay curve. The others say nothing but a lower bound."""
        return np.asarray(self.curves[:, -1] > 0)

    @cached_property
    def young(self) -> int:
        """The number of cohorts that are not yet due, in the followed strata."""
        return int(min(self.maturities[self.followed].max(initial=1), self.length))

    @cached_property
    def learnt_from(self) -> int:
        """The due cohorts behind the delay curves, at the age that has fewest."""
        return int((self.due @ self._looks.astype(float)).min(axis=1).max(initial=1))

    @cached_property
    def seen(self) -> Floats:
        """Each cohort's positives so far, in the followed strata."""
        return np.asarray(self.positives[self.followed].sum(axis=(0, 2)))

    def stretched(self, stretches: Floats) -> Floats:
        """The curves if labels took so many times as long, by stratum, age + 1 and stretch."""
        # At the end of a step, its rows are half a step old on average.
        ages = np.log(np.arange(self.curves.shape[1]) + 0.5)
        wanted = ages[:, None] - np.log(stretches)
        curves = np.zeros((len(self.curves), len(ages) + 1, len(stretches)))
        for stratum in np.flatnonzero(self.followed):
            # A delay's distribution starts as a power of the age, which is straight in logs.
            known = np.log(self.curves[stratum])
            power = (known[1] - known[0]) / (ages[1] - ages[0])
            earlier = power * (wanted - ages[0]).clip(max=0.0)
            curves[stratum, 1:] = np.exp(np.interp(wanted, ages, known) + earlier)
        return curves

    def expected_at(self, offsets: Floats | float) -> Floats:
        """By stratum and cohort, with offsets along a third axis, which may differ by cohort."""
        rows = self.rows[..., None] + _TINY
        rate = np.clip(self.expected[..., None] / rows, _TINY, 1 - _TINY)
        spread = self.variance[..., None] / (rows * rate * (1 - rate))
        return rows * expit(logit(rate) + spread * offsets)

    def owed(self, offset: Floats | float = 0.0) -> Floats:
        """The positives that each cohort should have shown by now."""
        return np.asarray(
            (
                self.expected_at(np.asarray(offset)[..., None])[..., 0] * self.curves[:, self.ages]
            ).sum(axis=0)
        )

    def by_arrival(
        self, first: int, last: int, offset: Floats | float, stretch: float = 1.0
    ) -> tuple[Floats, Floats]:
        """For the cohorts from `first` to before `last`: what each step brought, and was owed.

        What was owed in a step without a delivery is carried to the next delivery.
        """
        when = (np.arange(first, last)[:, None] + np.arange(self.curves.shape[1])).ravel()
        owed = self.expected_at(np.asarray(offset)[..., None])[:, first:last, 0].T @ np.diff(
            self.stretched(np.array([stretch]))[..., 0]
        )
        came, owed = (
            np.bincount(when, each.ravel(), self.length)[: self.length].astype(float)
            for each in (self.positives[self.followed, first:last].sum(axis=0), owed)
        )
        steps = np.flatnonzero(self.delivered)
        carried = np.zeros(self.length)
        carried[steps] = np.diff(owed.cumsum()[steps], prepend=0.0)
        return came, carried

    def advantage(self, new: Floats, old: Floats, cohorts: slice) -> float:
        """The log-likelihood ratio of two accounts of what some cohorts should have shown."""
        gain = self.seen * np.log((new + _TINY) / (old + _TINY)) - new + old
        return float((gain / (1.0 + self.shocks * old))[cohorts].sum())

    @cached_property
    def shocks(self) -> float:
        """The variance of a cohort's log rate beyond chance."""
        return shock_variance(self.seen, self.owed())
