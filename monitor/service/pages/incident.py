"""One event, with the rows behind it and what followed."""

from dataclasses import dataclass
from functools import cached_property

from calwatch.core.events import Event
from calwatch.decisions.line_state import LineState
from calwatch.decisions.records import details_of
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PeriodNumber
from calwatch.report import served
from calwatch.report.calibration import Calibration
from calwatch.report.drawing import Chart
from calwatch.report.monitored import Monitored, calibration_of
from calwatch.report.timeline import Grid, Timeline

_AROUND = 45
"""The fewest periods that are shown on each side of it."""


@dataclass(frozen=True)
class IncidentView:
    view: Monitored
    event: Event

    @cached_property
    def resolution(self) -> Event | None:
        closing = (e for e in self.view.events if e.resolves == self.event.id)
        return next(closing, None)

    @property
    def story(self) -> list[Event]:
        """What happened to the model's version while the incident was open."""
        if self.event.incident is None or self.event.kind == "resolved":
            return []
        events = [
            e
            for e in self.view.events
            if e.version in (self._line.versions if self._line else [self.event.version])
        ]
        ids = [event.id for event in events]
        last = ids.index(self.resolution.id) + 1 if self.resolution else None
        return events[ids.index(self.event.id) : last]

    @cached_property
    def timeline(self) -> Timeline | None:
        first, last = self._periods
        model = self.view.model
        # A repair shows only after a maturity.
        room = max(_AROUND, 2 * (last - first), 2 * model.maturity.plus // model.period.length)
        if self.resolution:
            last = model.period.containing(self.resolution.time)
        if not (found := self._served(first - room, last + room)):
            return None
        end = max(found[0].edges[-1], self.event.time)
        return Timeline(*found, [event for event in self.view.events if event.time <= end])

    def over_time(self) -> list[Chart]:
        onset = self.event.onset
        return self.timeline.charts([self.event.segment], onset) if self.timeline else []

    @cached_property
    def calibration(self) -> Calibration | None:
        """Of the rows that came due from the onset to the alarm."""
        found = self._served(*self._periods) if self.event.kind == "drift" else None
        return calibration_of(self.view.judge, found[1]) if found else None

    def change(self) -> Chart | None:
        """The calibrator before and after, if this event changed it."""
        before = Calibrator()
        for entry in self.view.judge.state.history_of(self.event.version):
            if entry.event == self.event.id:
                return self.view.curves(before, entry.calibrator, ("before", "after"))
            before = entry.calibrator
        return None

    @property
    def _line(self) -> LineState | None:
        return self.view.judge.state.line_of(self.event.version)

    @property
    def _periods(self) -> tuple[PeriodNumber, PeriodNumber]:
        period, event = self.view.model.period, self.event
        details = details_of(event)
        # An alarm on young rows is about rows that come due a maturity after it.
        wait = (
            details.onset_due - event.onset
            if details.basis and details.onset_due and event.onset
            else 0
        )
        last = period.containing(event.time + wait - 1)
        return min(period.containing(details.onset_due or event.time), last), last

    def _served(self, first: PeriodNumber, last: PeriodNumber) -> tuple[Grid, Outcomes] | None:
        judge = self.view.judge
        line = self._line
        return served.as_served(judge, [line], first, last) if line else None
