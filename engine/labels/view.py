"""What the review of the labels reads: a version's roll-ups, and a few of the model's settings.

Time is counted in *periods*, the grid of the roll-ups. A *step* is one or more periods, so that a
maturity never spans more than MOST_AGES steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.sampling import plain_rows
from calwatch.engine.labels.cohorts import MOST_AGES
from calwatch.engine.logodds import Floats, Ints, expit
from calwatch.engine.outcomes import BINS_PER_LOGIT, Outcomes, add_up
from calwatch.engine.periods import PeriodNumber
from calwatch.engine.tally import Tally

YEAR = timedelta(days=365.25)

_BEFORE_ANCHOR = timedelta(days=90)
"""How long labels are followed, beyond the maturity, where each row has a due date of its own."""


@dataclass(frozen=True)
class LabelSettings:
    period: timedelta
    maturity: timedelta
    fixed: bool
    """Whether the maturity runs from the prediction, and not from a date in the row."""
    silence_is_negative: bool
    """Whether a due row with no label counts as a negative, and is not left out."""
    tolerance: float
    confirmed: bool = False
    """Whether the user has said that the labels are real outcomes, however they look."""


@dataclass(frozen=True, kw_only=True)
class ScoreSums(Outcomes):
    """A period's predictions, by segment cell and bin of the raw score."""

    bins: Ints
    observable: Ints
    """The logged rows whose outcome can become known."""
    served: Floats
    """The logged rows that say which probability was served."""
    served_logit: Floats
    """The mean of those rows' served log-odds."""
    crowded: tuple[str, ...]
    """The segment columns with too many values to keep apart."""


class Rollups(Protocol):
    """One model version's sums, by period."""

    def periods(
        self,
        kind: Literal["due", "scores", "arrivals"],
        first: PeriodNumber = ...,
        last: PeriodNumber = ...,
    ) -> Sequence[PeriodNumber]:
        """Those in which any version had due rows, predictions or labels."""

    def scores(self, period: PeriodNumber) -> ScoreSums: ...

    def arrivals(self, period: PeriodNumber) -> Tally:
        """The `rows`, `positives` and `late` rows of the labels that came in a period, by the
        period in which they were `predicted` and by whether they are `stamped` with a time."""

    def due(self, period: PeriodNumber) -> Tally:
        """The `rows` and `positives` due in a period, by `bin` and by when they became `known`."""

    def evidence(self, period: PeriodNumber, as_of: PeriodNumber) -> Outcomes:
        """The due rows as the drift test sees them, with their segments."""

    def servable(self, period: PeriodNumber) -> Sequence[Calibrator]:
        """The calibrators that a server could rightly have used in a period, oldest first."""


@dataclass(frozen=True)
class RollupView:
    """The roll-ups as they stood at the end of a period, under the calibrator then in force."""

    rollups: Rollups
    settings: LabelSettings
    period: PeriodNumber
    calibrator: Calibrator
    unit: float = 1.0
    """The sample weight that counts as one row in `due` and `cohort`."""

    @cached_property
    def waits(self) -> tuple[int, int]:
        """The fewest and the most periods from a prediction's to its due one."""
        maturity = self.settings.maturity
        if self.settings.fixed:
            return maturity // self.settings.period, self.periods_in(maturity)
        return 0, self.periods_in(maturity + _BEFORE_ANCHOR)

    @cached_property
    def step(self) -> int:
        """The periods in a step."""
        return max(-(-self.waits[1] // MOST_AGES), 1)

    @property
    def maturity(self) -> int:
        """In steps."""
        return max(-(-self.waits[1] // self.step), 1)

    def periods_in(self, duration: timedelta) -> int:
        """Rounded up."""
        return -(-duration // self.settings.period)

    def last_step_by(self, period: PeriodNumber) -> int:
        """The latest step that is whole at the end of a period."""
        return (period + 1) // self.step - 1

    def start_of(self, step: int) -> PeriodNumber:
        """A step's first period."""
        return PeriodNumber(step * self.step)

    def due_span(self, first: int, last: int) -> tuple[PeriodNumber, PeriodNumber]:
        """The periods in which the predictions of these steps come due."""
        return self.start_of(first) + self.waits[0], self.start_of(last + 1) - 1 + self.waits[1]

    def due(self, period: PeriodNumber) -> tuple[Outcomes, Outcomes]:
        """All the rows due in a period, and those with a label, in the same bins of the score."""
        tally = self.rollups.due(period)
        bins, which = np.unique(tally["bin"], return_inverse=True)
        known = tally["known"] <= self.period
        logit = (bins + 0.5) / BINS_PER_LOGIT

        def total(name: str, of: NDArray[np.bool_] | bool, power: int = 1) -> Floats:
            return add_up(which, tally[name] * of, len(bins)) / self.unit**power

        def among(rows: NDArray[np.bool_] | bool) -> Outcomes:
            sums = Outcomes(logit, total("rows", rows), total("positives", known))
            if not np.array_equal(tally["squares"], tally["count"]) or self.unit != 1.0:
                sums = replace(
                    sums, count=total("count", rows, 0), squares=total("squares", rows, 2)
                )
                sums = replace(sums, positive_squares=total("positive_squares", known, 2))
            return replace(sums, calibrated=probability)

        probability = expit(self.calibrator.curve(logit))
        return among(True), among(known)

    def plain(self, sums: Outcomes) -> Outcomes:
        """In effective rows, for a test that compares some scores' outcomes with others'."""
        if sums.count is None or not sums.rows.any():
            return sums
        curve = self.calibrator.with_offsets({})
        return plain_rows([sums.where(sums.rows > 0.0)], curve, ())[0]

    def cohort(self, step: int) -> Floats:
        """A step's observable rows, and the positives that their raw scores expect."""
        size = np.zeros(2)
        last = min(self.start_of(step + 1) - 1, self.period)
        for period in self.rollups.periods("scores", self.start_of(step), last):
            scores = self.rollups.scores(period)
            rows = scores.rows * (scores.observable > 0) / self.unit
            size += rows.sum(), rows @ scores.score
        return size
