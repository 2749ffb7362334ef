"""When labels came, and how long a silence is usual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.core.times import DAY, YEAR
from calwatch.decisions.labels.view import View

_OWED_BY_A_DEAD_FEED = 20.0
_OWED_IN_A_PAUSE = 3.0
_BATCH_GAP = 4
_UNKNOWN_RHYTHM = 35 * DAY
"""A feed that has come once or twice may be monthly."""
_LONG_WEEKEND = 4 * DAY
_TWO_WEEKENDS = 15 * DAY


@dataclass(frozen=True)
class Pulse:
    first: int
    """The first period reviewed."""
    heard: int
    """Every label up to this period has been taken in."""
    latest: int | None = None
    """The period of the latest label, of any version."""
    deliveries: int = 0
    pause: float = 0.0
    """The longest usual silence, in periods."""
    gap: int = 0
    """The silence before the latest delivery."""
    owed: float = 0.0
    """The labels that should have come in the present silence."""
    backdated: bool = False
    """Whether labels come stamped with periods that have been reviewed already."""

    def news(self, view: View) -> Sequence[int]:
        """The periods whose labels can now be taken in.

        Where a delivery ends before the present, it may have stopped in the middle of its last
        period, so that one waits for the next.
        """
        periods = view.history.periods("arrivals", self.heard + 1, view.period)
        return periods if view.period in periods[-1:] else periods[:-1]

    def after(self, view: View, news: Sequence[int], batch: bool) -> Self:
        """`batch` says that the news is more than a stray label, where nothing else can."""
        latest = view.history.periods("arrivals", self.heard + 1, view.period)[-1:]
        if not latest or latest[0] == self.latest:
            return self
        gap, pause = self.silence(view) - 1, self.pause
        pause *= 0.5 ** ((gap + 1) * view.model.period.length / YEAR)
        if self.latest is not None and (self.owed >= _OWED_IN_A_PAUSE or batch):
            # An outage is no precedent, but two in a row are the feed's new rhythm.
            pause = max(pause, gap if self._allows(view, gap) else min(gap, self.gap))
        return replace(
            self,
            heard=news[-1] if news else self.heard,
            latest=latest[0],
            deliveries=self.deliveries + 1,
            pause=pause,
            gap=gap,
            owed=0.0,
            backdated=self.backdated or min([*news, *latest]) < view.period,
        )

    def silence(self, view: View) -> int:
        return view.period - (self.first if self.latest is None else self.latest)

    def dead(self, view: View) -> bool:
        just_due = self.first + view.waits[0] + view.periods_in(_LONG_WEEKEND)
        if self.latest is None and view.period <= just_due:
            return False
        return self.owed >= _OWED_BY_A_DEAD_FEED and not self._allows(view, self.silence(view))

    def filled_by(self, view: View, news: Sequence[int]) -> bool:
        """Whether the labels' own times show no silence: only their delivery was held up."""
        if not (self.owed and news):
            return False
        if self.latest is None:
            return news[0] <= self.first + view.waits[1]
        return self._allows(view, int(np.diff([self.latest, *news]).max()) - 1)

    @property
    def through(self) -> int:
        """The latest period that the feed has passed. A batch is cut in the middle of its own."""
        batch = min(self.gap, round(self.pause)) >= _BATCH_GAP
        return self.heard - (batch and self.heard == self.latest)

    def unlearnt(self, view: View) -> int:
        """How long a lull may last without there having been the time to learn that it is usual."""
        if self.deliveries < 3:
            return _UNKNOWN_RHYTHM
        young = (view.period - self.first) * view.model.period.length < _TWO_WEEKENDS
        return _LONG_WEEKEND if young else 0

    def _allows(self, view: View, silence: int) -> bool:
        usual = silence <= 1.5 * round(self.pause) + 1.0
        return usual or silence * view.model.period.length <= self.unlearnt(view)
