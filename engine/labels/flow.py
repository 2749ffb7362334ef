"""The positives as they arrive, and outages of their feed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from calwatch.engine.labels import thinning
from calwatch.engine.labels.cohorts import LENGTH, Cohorts
from calwatch.engine.labels.deliveries import Deliveries
from calwatch.engine.labels.gaps import HARMLESS, LabelGaps
from calwatch.engine.labels.outage import Outage
from calwatch.engine.labels.thinning import Dip, Windows
from calwatch.engine.labels.view import RollupView
from calwatch.engine.logodds import Floats
from calwatch.engine.periods import PeriodNumber
from calwatch.engine.stored import StoredFloats

_REREAD_AT = (1, 2, 4, 8, 16, 32)
"""The ages at which a cohort's predictions are counted again, as some may have come late."""
_THIN, _THIN_IF_COUNTED, _THIN_IF_OWN_DATES = 0.87, 0.65, 0.5
"""Shares of the usual flow below which a feed is thin. Where every row should get a label, coverage
sees the milder cases. Where due dates are the rows' own, their mix moves the delays by itself."""
_FEWEST_SOUND = 16
"""Due cohorts. With no more than these left by outages, the earlier curve is the better one."""
_LEARNING_PART, _LEARNING_STEPS = 3, 5
"""Before rows are due, the curve comes from the oldest third of the cohorts, and at least five."""


@dataclass(frozen=True)
class Flow:
    """The positives by cohort and age, the delay curve, and the feed's outages."""

    cohorts: Cohorts = field(default_factory=lambda: Cohorts.before(0, 1))
    sized: int = 0
    """The latest cohort whose predictions have been counted."""
    assessed: int = 0
    curve: StoredFloats | None = None
    """It stops short of the maturity until enough rows are due."""
    stamped: bool = False
    outage: Outage | None = None
    doubt: Dip | None = None
    """A lack of labels that is not yet an outage."""
    gaps: LabelGaps = field(default_factory=LabelGaps)

    @classmethod
    def start(cls, view: RollupView) -> Self:
        step = view.period // view.step
        cohorts = Cohorts.before(step, view.maturity)
        return cls(cohorts, step - 1, step - 1)

    @property
    def whole_curve(self) -> Floats | None:
        whole = self.curve is not None and len(self.curve) > self.cohorts.maturity
        return self.curve if whole else None

    def read(self, view: RollupView, news: Sequence[PeriodNumber]) -> Self:
        """Take in the labels of some periods, and the predictions of the steps now whole."""
        cohorts, stamped = self.cohorts.at(view.period // view.step), self.stamped
        for period in news:
            tally = view.rollups.arrivals(period)
            made = tally["predicted"] // view.step
            cohorts = cohorts.arrived(period // view.step, made, tally["positives"] / view.unit)
            stamped = stamped or bool(tally["stamped"].any())
        whole = view.last_step_by(view.period)
        if whole == self.sized:
            return replace(self, cohorts=cohorts, stamped=stamped)
        oldest = cohorts.newest - LENGTH + 1
        steps = {*range(max(self.sized + 1, oldest), whole + 1)}
        steps |= {whole - age for age in _REREAD_AT if age <= max(view.maturity, 2)}
        cohorts = cohorts.predicted({step: view.cohort(step) for step in steps})
        return replace(self, cohorts=cohorts, stamped=stamped, sized=whole)

    def owed(self, view: RollupView, since: int) -> float:
        """The positives that should have come after a period."""
        first = max(self.cohorts.index(since // view.step) + 1, 0)
        if self.curve is None:
            # Labels lag, so their number so far for each prediction so far errs low.
            got, owed = self.cohorts.counts.sum(axis=1), self.cohorts.raw
        else:
            got, owed = self.cohorts.flow(self.curve)
        silent = owed[first : self.cohorts.index(self.sized) + 1]
        return thinning.level(got, owed, first) * float(silent.sum())

    def silenced(self, view: RollupView, since: int) -> Self:
        # It may have failed in the middle of its last period.
        outage = Outage.since("quiet", since // view.step, 0.0, self.cohorts, self.curve)
        return replace(self, outage=outage, doubt=None)

    def assess(self, view: RollupView, deliveries: Deliveries) -> Self:
        """Test each step that brought labels and is now whole."""
        whole = view.last_step_by(deliveries.heard if deliveries.backdated else view.period)
        flow, cohorts = self._confirmed(), self.cohorts
        for step in cohorts.steps[cohorts.delivered > 0.0].tolist():
            if self.assessed < step <= whole:
                flow = flow._confirmed()._at(view, deliveries, step)
        return flow

    def accepted(self, view: RollupView) -> Self:
        """Take the present flow for the usual one."""
        if self.outage is None:
            return self
        ended = replace(self.outage, end=self.cohorts.newest, owed_by_end=0.0)
        return self._ended(view, ended)

    def _at(self, view: RollupView, deliveries: Deliveries, step: int) -> Self:
        cohorts = self.cohorts.at(step)
        flow = replace(self, assessed=step, doubt=None)
        if self.outage:
            return flow._followed(view, cohorts, self.outage, deliveries)
        if self.whole_curve is not None:
            flow = replace(flow, gaps=self.gaps.backfilled(view, cohorts, self.whole_curve))
        first = deliveries.first // view.step
        if self.curve is None and self.stamped and thinning.began_late(cohorts, first):
            return replace(flow, outage=Outage.since("late", first, 0.0, cohorts, None))
        flow, curve = flow._learnt(cohorts, step - first + 1)
        if curve is None:
            return flow
        windows = Windows.of(cohorts, curve)
        dip = _dip(view, deliveries, cohorts, curve, windows)
        if dip:
            return replace(flow, doubt=dip)
        return flow

    def _confirmed(self) -> Self:
        """An outage is declared a period late, since a history's last period is often cut short."""
        if not (self.doubt and self.doubt.certain):
            return self
        outage = Outage.since("thin", self.doubt.start, self.doubt.share, self.cohorts, self.curve)
        return replace(self, outage=outage, doubt=None)

    def _learnt(self, cohorts: Cohorts, steps: int) -> tuple[Self, Floats | None]:
        """Renew the curve. Also gives the one to test the feed by, from enough cohorts."""
        maturity = cohorts.maturity
        plenty = (
            self.whole_curve is None
            or steps < LENGTH
            or cohorts.sound[:-maturity].sum() > _FEWEST_SOUND
        )
        whole = cohorts.curve(maturity) if plenty else None
        horizon = steps - max(steps // _LEARNING_PART, _LEARNING_STEPS)
        short = cohorts.curve(horizon) if 0 < horizon < maturity else None
        kept = next(
            (c for c in (whole, self.whole_curve, short, self.curve) if c is not None), None
        )
        return replace(self, curve=kept), kept if short is None else short

    def _followed(
        self, view: RollupView, cohorts: Cohorts, outage: Outage, deliveries: Deliveries
    ) -> Self:
        if deliveries.latest is None or cohorts.newest < outage.start or deliveries.dead(view):
            return self
        if self.curve is None or not outage.level:
            return self._ended(view, replace(outage, end=cohorts.newest))
        outage = outage.followed(cohorts, self.curve)
        # Where every row should get a label, those that lack one show in the coverage.
        if outage.mended or (outage.cause == "quiet" and not view.settings.silence_is_negative):
            return self._ended(view, outage)
        return replace(self, outage=outage)

    def _ended(self, view: RollupView, outage: Outage) -> Self:
        cohorts, curve = self.cohorts, self.whole_curve
        if curve is None:
            spared = (cohorts.steps < outage.start - cohorts.maturity) | (
                cohorts.steps > outage.end
            )
        else:
            spared = outage.spoilt(cohorts, curve) <= HARMLESS
        return replace(
            self,
            cohorts=replace(cohorts, sound=cohorts.sound * spared),
            outage=None,
            gaps=self.gaps.after(view, outage, cohorts, curve),
        )


def _dip(
    view: RollupView, deliveries: Deliveries, cohorts: Cohorts, curve: Floats, windows: Windows
) -> Dip | None:
    if view.settings.silence_is_negative:
        below = _THIN if view.settings.fixed else _THIN_IF_OWN_DATES
        dip = thinning.thinned(cohorts, curve, windows, below)
        shortest = view.periods_in(deliveries.unlearnt(view)) // view.step + 1
        return dip or thinning.collapsed(cohorts, curve, windows, shortest)
    return (
        thinning.thinned(cohorts, curve, windows, _THIN_IF_COUNTED) if view.settings.fixed else None
    )
