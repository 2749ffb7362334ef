"""The positives as they arrive: outages of the feed, and early warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.engine.labels import thinning, warning
from calwatch.engine.labels.cohorts import LENGTH, Cohorts
from calwatch.engine.labels.outage import Outage
from calwatch.engine.labels.thinning import Windows
from calwatch.engine.labels.warning import Lead
from calwatch.engine.logodds import Floats
from calwatch.judging.labels.pulse import Pulse
from calwatch.judging.labels.view import Span, View, joined
from calwatch.times import YEAR

HARMLESS = 0.025
"""The share of a period's positives that may be missing from evidence."""

_REREAD_AT = (1, 2, 4, 8, 16, 32)
"""The ages at which a cohort's predictions are counted again, as some may have come late."""
_FADED = 1.0


@dataclass(frozen=True)
class Flow:
    cohorts: Cohorts
    sized: int
    """The latest cohort whose predictions have been counted."""
    assessed: int
    fingerprint: str
    """Of the calibrator behind the cohorts' expected positives."""
    curve: Floats | None = None
    """It stops short of the maturity until enough rows are due."""
    stamped: bool = False
    outage: Outage | None = None
    doubt: bool = False
    """Whether the feed may have failed, and one more delivery should tell."""
    lost: float = 0.0
    """The share of the last outage's positives that never came."""
    spoilt: tuple[Span, ...] = ()
    suspect: tuple[Span, ...] = ()
    """Spoilt only if their rows turn out to lack labels."""
    lead: Lead | None = None
    """The early warning in force."""

    @classmethod
    def start(cls, view: View) -> Self:
        step = view.period // view.step
        cohorts = Cohorts.before(step, view.maturity)
        return cls(cohorts, step - 1, step - 1, view.calibrator.fingerprint())

    @property
    def whole_curve(self) -> Floats | None:
        whole = self.curve is not None and len(self.curve) > self.cohorts.maturity
        return self.curve if whole else None

    def read(self, view: View, news: Sequence[int]) -> Self:
        """Take in the labels of some periods, and the predictions of the steps now whole."""
        cohorts, stamped = self.cohorts.at(view.period // view.step), self.stamped
        for period in news:
            tally = view.history.tally("arrivals", view.version, period)
            made = tally["predicted"] // view.step
            cohorts = cohorts.arrived(period // view.step, made, tally["positives"])
            stamped = stamped or bool(tally["stamped"].any())
        whole, fingerprint = view.last_step_by(view.period), view.calibrator.fingerprint()
        if whole == self.sized:
            return replace(self, cohorts=cohorts, stamped=stamped)
        oldest = cohorts.newest - LENGTH + 1
        stale = fingerprint != self.fingerprint and _can_warn(view)
        steps = {*range(oldest if stale else max(self.sized + 1, oldest), whole + 1)}
        steps |= {whole - age for age in _REREAD_AT if age <= max(view.maturity, 2)}
        cohorts = cohorts.predicted({step: view.cohort(step) for step in steps})
        return replace(self, cohorts=cohorts, stamped=stamped, sized=whole, fingerprint=fingerprint)

    def owed(self, view: View, since: int) -> float:
        """The positives that should have come after a period."""
        if self.curve is None:
            return 0.0
        got, owed = self.cohorts.flow(self.curve)
        first = max(self.cohorts.index(since // view.step) + 1, 0)
        silent = owed[first : self.cohorts.index(self.sized) + 1]
        return thinning.level(got, owed, first) * float(silent.sum())

    def silenced(self, view: View, since: int) -> Self:
        outage = Outage.since("quiet", (since + 1) // view.step, 0.0, self.cohorts, self.curve)
        return replace(self, outage=outage, doubt=False)

    def assess(self, view: View, pulse: Pulse) -> Self:
        """Test each step that brought labels and is now whole."""
        whole = view.last_step_by(pulse.heard if pulse.backdated else view.period)
        flow, cohorts = self, self.cohorts
        for step in cohorts.steps[cohorts.delivered > 0.0].tolist():
            if self.assessed < step <= whole:
                flow = flow._at(view, pulse, step)
        return flow

    def accepted(self, view: View) -> Self:
        """Take the present flow for the usual one."""
        if self.outage is None:
            return self
        # From a cohort's first day on it meets one rate, which is all that the tests need.
        ended = replace(self.outage, end=self.cohorts.newest, owed_by_end=0.0)
        return self._ended(view, ended)

    def _at(self, view: View, pulse: Pulse, step: int) -> Self:
        cohorts = self.cohorts.at(step)
        flow = replace(self, assessed=step, doubt=False)
        if self.outage:
            return flow._followed(view, cohorts, self.outage, pulse)
        flow, curve = flow._learnt(cohorts, step - pulse.first // view.step + 1)
        if curve is None:
            return flow
        windows = Windows.of(cohorts, curve)
        dip = _dip(view, cohorts, curve, windows)
        if dip and dip.certain:
            outage = Outage.since("thin", dip.start, dip.share, cohorts, curve)
            outage = outage.followed(cohorts, curve)
            return replace(flow, curve=curve, outage=outage)
        if dip:
            return replace(flow, doubt=True)
        return flow._warned(view, cohorts, windows)

    def _learnt(self, cohorts: Cohorts, steps: int) -> tuple[Self, Floats | None]:
        """Renew the curve. Also gives the one to test the feed by, from enough cohorts."""
        maturity = cohorts.maturity
        plenty = self.whole_curve is None or steps < LENGTH or cohorts.sound[:-maturity].sum() > 16
        whole = cohorts.curve(maturity) if plenty else None
        horizon = steps - max(steps // 3, 5)
        short = cohorts.curve(horizon) if 0 < horizon < maturity else None
        kept = next(
            (c for c in (whole, self.whole_curve, short, self.curve) if c is not None), None
        )
        return replace(self, curve=kept), kept if short is None else short

    def _followed(self, view: View, cohorts: Cohorts, outage: Outage, pulse: Pulse) -> Self:
        if pulse.latest is None or cohorts.newest < outage.start or pulse.dead(view):
            return self
        if self.curve is None or not outage.level:
            return self._ended(view, replace(outage, end=cohorts.newest))
        outage = outage.followed(cohorts, self.curve)
        # Where every row should get a label, those that lack one show in the coverage.
        if outage.mended or (outage.cause == "quiet" and not view.silence_is_negative):
            return self._ended(view, outage)
        return replace(self, outage=outage)

    def _ended(self, view: View, outage: Outage) -> Self:
        cohorts, curve = self.cohorts, self.whole_curve
        first, steps = outage.start - cohorts.maturity, cohorts.steps
        share = (
            (first <= steps) & (steps <= outage.end)
            if curve is None
            else outage.spoilt(cohorts, curve)
        )
        sound = cohorts.sound * (share <= HARMLESS)
        flow = replace(self, cohorts=replace(cohorts, sound=sound), outage=None, lost=outage.lost)
        if curve is not None and view.fixed and cohorts.index(first) >= 0:
            hit = steps[share * outage.lost > HARMLESS].tolist()
        else:
            hit = [first, outage.end] if outage.lost else []
        if not hit:
            return flow
        due_first, due_last = view.due_span(hit[0], hit[-1])
        span = max(due_first, outage.start * view.step), due_last
        if outage.cause == "quiet" and not view.silence_is_negative:
            return replace(flow, suspect=joined(self.suspect, span))
        return replace(flow, spoilt=joined(self.spoilt, span))

    def _warned(self, view: View, cohorts: Cohorts, windows: Windows) -> Self:
        curve = self.whole_curve
        if curve is None or not (self.stamped and _can_warn(view)):
            return self
        leads = warning.leads(cohorts, curve, windows, view.model.tolerance)
        if self.lead:
            holds = any(each.sign == self.lead.sign and each.evidence > _FADED for each in leads)
            return self if holds else replace(self, lead=None)
        steps_a_year = YEAR / view.model.period.length / view.step
        alarm = np.log(max(steps_a_year, 12.0) / view.model.false_alarms)
        best = max(leads, key=lambda each: each.evidence, default=None)
        return replace(self, lead=best if best and best.evidence > alarm else None)


def _can_warn(view: View) -> bool:
    return view.fixed and view.maturity >= warning.FEWEST_AGES


def _dip(view: View, cohorts: Cohorts, curve: Floats, windows: Windows) -> thinning.Dip | None:
    if view.silence_is_negative:
        # Where due dates are the rows' own, their mix moves the delays by itself.
        dip = thinning.thinned(cohorts, curve, windows, below=0.87 if view.fixed else 0.5)
        return dip or thinning.collapsed(cohorts, curve, windows)
    return thinning.thinned(cohorts, curve, windows, below=0.65) if view.fixed else None
