"""The due periods that past outages left short of labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.engine.labels.cohorts import Cohorts
from calwatch.engine.labels.outage import MADE_UP, Outage
from calwatch.engine.labels.spans import Span, joined
from calwatch.engine.labels.view import RollupView
from calwatch.engine.logodds import Floats

HARMLESS = 0.025
"""The share of a period's positives that may be missing from evidence."""
_BURST, _BURST_SIGMAS = 1.5, 5.0
"""A delivery holds a backfill if it is this multiple of the usual, and so far beyond chance."""


@dataclass(frozen=True)
class Shortfall:
    """The labels that the latest outage missed, which a backfill may yet bring."""

    outage: Outage
    span: Span
    bursts: float = 0.0
    """Positives that came in bulk since, stamped with the time of their delivery."""


@dataclass(frozen=True)
class LabelGaps:
    written_off: tuple[Span, ...] = ()
    shortfall: Shortfall | None = None
    suspect: tuple[Span, ...] = ()
    """Where every row should get a label: unfit only if their rows turn out to lack some."""

    @property
    def spoilt(self) -> tuple[Span, ...]:
        return (*self.written_off, self.shortfall.span) if self.shortfall else self.written_off

    def after(
        self, view: RollupView, outage: Outage, cohorts: Cohorts, curve: Floats | None
    ) -> Self:
        """Add an outage that has ended. `curve` reaches the maturity, if there is one."""
        gaps, first = self, outage.start - cohorts.maturity
        span = view.start_of(outage.start), view.due_span(first, outage.end)[1]
        if not view.settings.silence_is_negative:
            gaps = replace(self, suspect=joined(self.suspect, span))
            if outage.cause != "thin":
                return gaps
        if not outage.lost:
            return gaps
        if curve is not None and view.settings.fixed and cohorts.index(first) >= 0:
            hit = cohorts.steps[outage.spoilt(cohorts, curve) * outage.lost > HARMLESS].tolist()
            if not hit:
                return gaps
            due = view.due_span(hit[0], hit[-1])
            span = max(due[0], span[0]), due[1]
        gaps = gaps._without_shortfall()
        if curve is None or not outage.owed_by_end:
            return replace(gaps, written_off=joined(gaps.written_off, span))
        return replace(gaps, shortfall=Shortfall(outage, span))

    def backfilled(self, view: RollupView, cohorts: Cohorts, curve: Floats) -> Self:
        """Look for a backfill: in the newest step, or under the outage's own times."""
        shortfall = self.shortfall
        if shortfall is None or view.period > shortfall.span[1]:
            return self._without_shortfall()
        outage, rollups = shortfall.outage, view.rollups
        got, owed = cohorts.flow(curve)
        gap = int(cohorts.delivered[-2::-1].argmax()) + 1
        came, usual = got[-1] + cohorts.overdue[-1], outage.level * owed[-gap:].sum()
        if came > _BURST * usual + _BURST_SIGMAS * np.sqrt(usual):
            shortfall = replace(shortfall, bursts=shortfall.bursts + float(came - usual))
        last = view.start_of(outage.end + 1) - 1
        told = sum(
            float(rollups.arrivals(period)["positives"].sum()) / view.unit
            for period in rollups.periods("arrivals", view.start_of(outage.start), last)
        )
        made_up = told + shortfall.bursts >= outage.owed_by_end * (1.0 - MADE_UP * outage.lost)
        return replace(self, shortfall=None if made_up else shortfall)

    def _without_shortfall(self) -> Self:
        if self.shortfall is None:
            return self
        return replace(
            self, written_off=joined(self.written_off, self.shortfall.span), shortfall=None
        )
