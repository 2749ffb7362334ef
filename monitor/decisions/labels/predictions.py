"""What the predictions show by themselves: their scores, what was served, and their segments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from calwatch.core.times import DAY, YEAR
from calwatch.core.wording import spelt_twice
from calwatch.decisions.labels.stuck import Stuck
from calwatch.decisions.labels.view import View, mean_logit
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.labels.scores import Histogram
from calwatch.engine.labels.served import Mismatch, mismatch
from calwatch.engine.tally import Tally
from calwatch.rollups.layout import LOGIT_UNIT, OTHER
from calwatch.store.registry import Entry

PICK_UP = DAY
"""How long servers may take to load a new calibrator."""

_REFERENCE_TIME, _REFERENCE_ROWS = 7 * DAY, 2000
_RECENT_HALF_LIFE = 3 * DAY
_STOPPED = 3 * DAY
_STOPPED_IF_PAUSING = 45 * DAY


@dataclass(frozen=True)
class Predictions:
    read: int
    """The latest period whose predictions have been taken in."""
    fingerprint: str
    reference: Histogram = field(default_factory=Histogram)
    """The version's first scores, or those of the time when its calibrator last changed."""
    recent: Histogram = field(default_factory=Histogram)
    served: Mismatch = field(default_factory=lambda: Mismatch(0.0, 0.0, 0.0))
    misserved: bool = False
    crowded: tuple[str, ...] = ()
    """The segment columns that have too many values."""
    spellings: tuple[tuple[str, str], ...] = ()
    """Those that have had one value spelt in two ways, each with its warning."""
    stuck: Stuck = field(default_factory=Stuck)
    stopped: int | None = None
    """The period of the last prediction, once it is clear that they have stopped."""

    def after(self, view: View, first: int, entries: Sequence[Entry]) -> Self:
        state = self
        if (fingerprint := view.calibrator.fingerprint()) != self.fingerprint:
            reference = self.recent if self.recent.size else self.reference
            state = replace(self, fingerprint=fingerprint, reference=reference)
        for period in view.history.periods("scores", self.read + 1, view.period):
            state = replace(state, read=period)
            tally = view.history.tally("scores", view.version, period)
            if len(tally):
                state = state._scored(view, tally, period - first)._segmented(view, tally)
                state = state._served(view, tally, _allowed(view, period, entries))
                state = replace(state, stuck=state.stuck.after(view, period, tally))
        return state

    def silent_since(self, view: View, latest: int | None, live: bool) -> Self:
        """Note whether the version in service, last heard in the period `latest`, has stopped."""
        stopped = latest is not None and (
            self.stopped == latest or (live and _just_stopped(view, latest))
        )
        return replace(self, stopped=latest if stopped else None)

    def _scored(self, view: View, tally: Tally, age: int) -> Self:
        length = view.model.period.length
        logit, rows = mean_logit(tally), tally["rows"].astype(np.float64)
        if age * length < _REFERENCE_TIME or (
            self.reference.size < _REFERENCE_ROWS and not self.recent.size
        ):
            return replace(self, reference=self.reference.plus(logit, rows))
        kept = 0.5 ** min(length / _RECENT_HALF_LIFE, rows.sum() / 500.0)
        return replace(self, recent=self.recent.plus(logit, rows, kept))

    def _segmented(self, view: View, tally: Tally) -> Self:
        crowded, spellings = dict.fromkeys(self.crowded), dict(self.spellings)
        for name, column in view.history.layout.columns(tally).items():
            if OTHER in column.values:
                crowded[name] = None
            elif warning := spelt_twice(name, column.values):
                spellings.setdefault(name, warning)
        return replace(self, crowded=tuple(crowded), spellings=tuple(spellings.items()))

    def _served(self, view: View, tally: Tally, allowed: Sequence[Calibrator]) -> Self:
        if not tally["served"].any():
            return replace(self, misserved=False) if self.misserved else self
        tally = tally.where(tally["served"] > 0)
        rows = tally["served"].astype(np.float64)
        served = tally["served_logit"] / LOGIT_UNIT / rows
        now = mismatch(tally["bin"], view.history.layout.columns(tally), rows, served, allowed)
        # Small periods are judged some together.
        before = self.served.rows * float(np.exp(-now.rows / 50.0))
        off = self.served.share * before + now.share * now.rows
        total = Mismatch(before + now.rows, off / (before + now.rows), now.gap or self.served.gap)
        wrong = total.share > 0.02 if self.misserved else total.share > 0.1 and off >= 10.0
        return replace(self, served=total, misserved=wrong)


def _allowed(view: View, period: int, entries: Sequence[Entry]) -> list[Calibrator]:
    """The calibrators that a server could rightly have used in a period, oldest first."""
    start, end = view.model.period.start(period) - PICK_UP, view.model.period.end(period)
    # The first calibrator also stands for the time before the monitor knew the model.
    begun = [entry for i, entry in enumerate(entries) if not i or entry.since < end]
    replaced = [old.calibrator for old, new in pairwise(begun) if new.since > start]
    return [*replaced, begun[-1].calibrator if begun else view.calibrator]


def _just_stopped(view: View, last: int) -> bool:
    """Whether this is the period in which the predictions' silence became too long."""
    silence = view.period - last
    if silence < 3:
        return False
    past = view.history.periods("scores", last - view.periods_in(2 * YEAR), last)
    if len(past) < 14:
        return False
    pause = int(np.diff(past).max()) - 1
    # One that rests at weekends may rest for a holiday month as well.
    least = _STOPPED_IF_PAUSING if pause * view.model.period.length >= DAY else _STOPPED
    return silence == max(int(1.5 * pause) + 3, view.periods_in(least) + 1)
