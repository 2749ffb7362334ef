"""Labels that a threshold on the score reproduces, as it does the predicted class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.engine.logodds import expit
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PeriodNumber

_BEYOND = 20.0
"""Log-odds that no score reaches."""
_SUSPECT_ROWS, _CERTAIN_ROWS = 3, 20
"""Of the rarer class. Judging waits from the first, so that no drift alarm comes sooner."""
_SUSPECT_MISSES, _CERTAIN_MISSES = 3.0, 10.0
"""Where the scores expect so many, the chance of none is 1 in 20, and under 1 in 20,000."""


@dataclass(frozen=True)
class Separation:
    """The latest run of due periods in which no negative scored above a positive."""

    since: PeriodNumber | None = None
    top_negative: float = -_BEYOND
    bottom_positive: float = _BEYOND
    positives: float = 0.0
    negatives: float = 0.0
    """Both leave out the rows in a bin that holds both classes, since ties separate nothing."""
    misses: float = 0.0
    """The rows that the scores expect to be of the other class."""
    found: bool = False

    @property
    def suspect(self) -> bool:
        return self._has(_SUSPECT_ROWS, _SUSPECT_MISSES)

    @property
    def threshold(self) -> float:
        return float(expit((self.top_negative + self.bottom_positive) / 2.0))

    def observe(self, period: PeriodNumber, rows: Outcomes) -> Self:
        """Take in a due period. One whose own rows overlap ends the fault."""
        afresh = type(self)(found=self.found)
        return self._with(period, rows) or afresh._with(period, rows) or type(self)()

    def _with(self, period: PeriodNumber, rows: Outcomes) -> Self | None:
        negatives, logit = rows.rows - rows.positives, rows.logit
        top = float(logit[negatives > 0.0].max(initial=self.top_negative))
        bottom = float(logit[rows.positives > 0.0].min(initial=self.bottom_positive))
        if top > bottom:
            return None
        run = type(self)(
            period if self.since is None else self.since,
            top,
            bottom,
            self.positives + float(rows.positives[logit > top].sum()),
            self.negatives + float(negatives[logit < bottom].sum()),
            self.misses + float(np.sum(rows.positives * (1 - rows.score) + negatives * rows.score)),
        )
        return replace(run, found=self.found or run._has(_CERTAIN_ROWS, _CERTAIN_MISSES))

    def _has(self, rows: int, misses: float) -> bool:
        return min(self.positives, self.negatives) >= rows and self.misses >= misses
