"""When labels came, and how long a silence is usual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

import numpy as np

from calwatch.engine.labels.view import YEAR, RollupView
from calwatch.engine.periods import PERIOD_ZERO, PeriodNumber

_OWED_BY_A_DEAD_FEED = 20.0
"""Labels. That none of so many comes is no chance, even at a quarter of the expected rate."""
_OWED_IN_A_PAUSE = 3.0
"""Labels. A silence in which fewer were expected is chance, and not the feed's rhythm."""
_OVERDUE = 1.5
"""Times the longest usual pause, so that a delivery may be somewhat late."""
_BATCH_GAP = 4
"""Periods. A feed that rests longer than a long weekend comes in batches."""
_FEWEST_DELIVERIES, _UNKNOWN_RHYTHM = 3, timedelta(days=35)
"""A feed that has come fewer times may be monthly."""
_LONG_WEEKEND, _TWO_WEEKENDS = timedelta(days=4), timedelta(days=15)
"""A rest of the first length is allowed until the feed has had the second to show its own."""


@dataclass(frozen=True)
class Deliveries:
    """When the feed has brought labels, and what its pauses have been."""

    first: PeriodNumber = PERIOD_ZERO
    """The first period reviewed."""
    heard: PeriodNumber = PERIOD_ZERO
    """Every label up to this period has been taken in."""
    latest: PeriodNumber | None = None
    """The period of the latest label, of any version."""
    count: int = 0
    """The periods that have brought labels."""
    pause: float = 0.0
    """The longest usual silence, in periods."""
    gap: int = 0
    """The silence before the latest delivery."""
    owed: float = 0.0
    """The labels that should have come in the present silence."""
    backdated: bool = False
    """Whether labels come stamped with periods that have been reviewed already."""

    def news(self, view: RollupView) -> Sequence[PeriodNumber]:
        """The periods whose labels can now be taken in.

        Where a delivery ends before the present, it may have stopped in the middle of its last
        period, so that one waits for the next.
        """
        periods = view.rollups.periods("arrivals", self.heard + 1, view.period)
        return periods if view.period in periods[-1:] else periods[:-1]

    def after(self, view: RollupView, news: Sequence[PeriodNumber]) -> Self:
        """Note a delivery, if there is one. The longest pause fades by half in a year."""
        latest = view.rollups.periods("arrivals", self.heard + 1, view.period)[-1:]
        if not latest or latest[0] == self.latest:
            return self
        gap, pause = self.silence(view) - 1, self.pause
        pause *= 0.5 ** ((gap + 1) * view.settings.period / YEAR)
        if self.latest is not None and self.owed >= _OWED_IN_A_PAUSE:
            # An outage is no precedent, but two in a row are the feed's new rhythm.
            pause = max(pause, gap if self._allows(view, gap) else min(gap, self.gap))
        return replace(
            self,
            heard=news[-1] if news else self.heard,
            latest=latest[0],
            count=self.count + 1,
            pause=pause,
            gap=gap,
            owed=0.0,
            backdated=self.backdated or min([*news, *latest]) < view.period,
        )

    def silence(self, view: RollupView) -> int:
        return view.period - (self.first if self.latest is None else self.latest)

    def dead(self, view: RollupView) -> bool:
        just_due = self.first + view.waits[0] + view.periods_in(_LONG_WEEKEND)
        if self.latest is None and view.period <= just_due:
            return False
        return self.owed >= _OWED_BY_A_DEAD_FEED and not self._allows(view, self.silence(view))

    def filled_by(self, view: RollupView, news: Sequence[PeriodNumber]) -> bool:
        """Whether the labels' own times show no silence: only their delivery was held up."""
        if not (self.owed and news):
            return False
        if self.latest is None:
            return news[0] <= self.first + view.waits[1]
        return self._allows(view, int(np.diff([self.latest, *news]).max()) - 1)

    @property
    def through(self) -> PeriodNumber:
        """The latest period that the feed has passed. A batch is cut in the middle of its own."""
        batch = min(self.gap, round(self.pause)) >= _BATCH_GAP
        return self.heard - (batch and self.heard == self.latest)

    def unlearnt(self, view: RollupView) -> timedelta:
        """How long a lull may last without there having been the time to learn that it is usual."""
        if self.count < _FEWEST_DELIVERIES:
            return _UNKNOWN_RHYTHM
        young = (view.period - self.first) * view.settings.period < _TWO_WEEKENDS
        return _LONG_WEEKEND if young else timedelta()

    def _allows(self, view: RollupView, silence: int) -> bool:
        usual = silence <= _OVERDUE * round(self.pause) + 1.0
        return usual or silence * view.settings.period <= self.unlearnt(view)
