"""One model version's roll-ups as they stood at the end of a period, and no later."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from calwatch.config import Model
from calwatch.core.times import DAY
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.labels.cohorts import MOST_AGES
from calwatch.engine.labels.coverage import Count
from calwatch.engine.logodds import Floats, Ints, expit
from calwatch.engine.outcomes import BINS_PER_LOGIT
from calwatch.engine.tally import Tally
from calwatch.rollups.history import History
from calwatch.rollups.layout import LOGIT_UNIT

Span = tuple[int, int]
"""Due periods from the first to the last, inclusive."""

_BEFORE_ANCHOR = 90 * DAY
"""How long labels are followed, beyond `plus`, where each row has a due date of its own."""


@dataclass(frozen=True)
class Due:
    """The rows due in a period, by bin of the raw score."""

    logit: Floats
    probability: Floats
    rows: Floats
    labelled: Floats
    positives: Floats

    @property
    def count(self) -> Count:
        terms = (self.rows, self.labelled, self.positives, self.labelled * expit(self.logit))
        return Count(*(float(each.sum()) for each in terms))

    @property
    def expected(self) -> Floats:
        """Positives and negatives."""
        positives = self.rows @ self.probability
        return np.array([positives, self.rows.sum() - positives])


@dataclass(frozen=True)
class View:
    history: History
    version: str
    period: int
    calibrator: Calibrator

    @property
    def model(self) -> Model:
        return self.history.model

    @property
    def silence_is_negative(self) -> bool:
        return self.model.unlabelled == "negative"

    @property
    def fixed(self) -> bool:
        """Whether all predictions wait equally long, so that a cohort comes due together."""
        return self.model.maturity.column is None

    @cached_property
    def waits(self) -> tuple[int, int]:
        """The fewest and the most periods from a prediction's to its due one."""
        plus, length = self.model.maturity.plus, self.model.period.length
        if self.fixed:
            return plus // length, -(-plus // length)
        return 0, self.periods_in(plus + _BEFORE_ANCHOR)

    @cached_property
    def step(self) -> int:
        """The periods in a cohort."""
        return max(-(-self.waits[1] // MOST_AGES), 1)

    @property
    def maturity(self) -> int:
        """In steps."""
        return max(-(-self.waits[1] // self.step), 1)

    def periods_in(self, duration: int) -> int:
        return -(-duration // self.model.period.length)

    def last_step_by(self, period: int) -> int:
        """The latest step that is whole at the end of a period."""
        return (period + 1) // self.step - 1

    def due_span(self, first: int, last: int) -> Span:
        """When a run of cohorts comes due."""
        return first * self.step + self.waits[0], (last + 1) * self.step - 1 + self.waits[1]

    def due(self, period: int) -> Due:
        tally = self.history.tally("due", self.version, period)
        bins, which = np.unique(tally["bin"], return_inverse=True)
        known = tally["known"] <= self.period
        rows, labelled, positives = (
            np.bincount(which, each, len(bins)).astype(np.float64)
            for each in (tally["rows"], tally["rows"] * known, tally["positives"] * known)
        )
        logit = (bins + 0.5) / BINS_PER_LOGIT
        return Due(logit, expit(self.calibrator.curve(logit)), rows, labelled, positives)

    def cohort(self, step: int) -> Floats:
        """Its observable rows, and the positives expected by raw and by calibrated scores."""
        size = np.zeros(3)
        last = min((step + 1) * self.step - 1, self.period)
        for period in self.history.periods("scores", step * self.step, last):
            tally = self.history.tally("scores", self.version, period)
            logit, rows = mean_logit(tally), tally["rows"] * tally["observable"]
            calibrated = self.calibrator.log_odds(logit, self.history.layout.columns(tally))
            size += rows.sum(), rows @ expit(logit), rows @ expit(calibrated)
        return size


def mean_logit(tally: Tally) -> Floats:
    return tally["logit"] / LOGIT_UNIT / np.maximum(tally["rows"], 1)


def within(spans: tuple[Span, ...], periods: Ints | int) -> NDArray[np.bool_]:
    inside = np.zeros(np.shape(periods), dtype=bool)
    for first, last in spans:
        inside |= (first <= periods) & (periods <= last)
    return inside


def joined(spans: tuple[Span, ...], new: Span) -> tuple[Span, ...]:
    """Only the latest spans are kept; no decision looks back past them."""
    merged: list[Span] = []
    for first, last in sorted((*spans, new)):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return tuple(merged[-60:])
