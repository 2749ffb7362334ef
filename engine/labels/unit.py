"""The weight that counts as one label, so that weighted positives vary as Poisson counts do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from calwatch.engine.drift.sampling import usual_weight
from calwatch.engine.labels.view import RollupView
from calwatch.engine.periods import PeriodNumber

_KEPT = 0.97
"""The share of the sums that outlasts a delivery: a memory of about 30."""


@dataclass(frozen=True)
class Unit:
    weight: float = 1.0
    """The positives' squared weights over their weights. Until one comes, that of all rows."""
    positives: float = 0.0
    squares: float = 0.0

    def after(self, view: RollupView, news: Sequence[PeriodNumber]) -> Self:
        positives, squares = self.positives, self.squares
        for tally in map(view.rollups.arrivals, news):
            positives = _KEPT * positives + float(tally["positives"].clip(0).sum())
            squares = _KEPT * squares + float(tally["positive_squares"].clip(0).sum())
        if positives and squares:
            return type(self)(squares / positives, positives, squares)
        scores = view.rollups.scores(view.period)
        return type(self)(usual_weight(scores)) if len(scores) else self
