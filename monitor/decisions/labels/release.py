"""Which due periods may be judged, and which are unfit to be."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from calwatch.core.times import DAY
from calwatch.decisions.labels.flow import Flow
from calwatch.decisions.labels.losses import HARMLESS
from calwatch.decisions.labels.pulse import Pulse
from calwatch.decisions.labels.view import Due, Span, View, joined, within
from calwatch.engine.labels.coverage import Count, Coverage
from calwatch.engine.labels.lateness import Lateness, slowed, tail
from calwatch.engine.labels.vanishing import Vanishing, backwards
from calwatch.engine.outcomes import pool

_ONE_CLASS_SUSPECT, _ONE_CLASS = 5.0, 20.0
_LOOKS = (1, 2, 4, 16)
"""Numbers of periods over which scores are tested for inversion, whose start is not known."""


@dataclass(frozen=True)
class Release:
    examined: int
    """The latest due period whose labels have been looked at."""
    ready: int
    """The latest that may be judged."""
    distrusted: tuple[Span, ...] = ()
    coverage: Coverage = field(default_factory=Coverage)
    lateness: Lateness = field(default_factory=Lateness)
    vanishing: Vanishing = field(default_factory=Vanishing)
    too_short: bool = False
    one_class: bool = False
    began: int | None = None
    """When the first due period was examined."""
    proven: bool = False
    """Whether the first due rows have shown that the maturity is long enough."""
    waiting_at: int | None = None
    """The count of deliveries when a period that lacked labels was given one more."""

    @property
    def faulty(self) -> bool:
        return bool(self.too_short or self.one_class or self.vanishing.ceiling)

    def missed(self, view: View, news: Sequence[int], flow: Flow) -> Self:
        """Count the labels that came for due periods already examined."""
        if self.began is None or flow.outage:
            return self
        late = np.zeros(2)
        for period in news:
            tally = view.history.tally("arrivals", view.version, period)
            if not tally["late"].any():
                continue
            due = tally["predicted"] + view.waits[0] if view.fixed else np.array(period - 1)
            # A backfill says nothing about the maturity.
            lacked = within(flow.losses.spoilt + (() if self.faulty else self.distrusted), due)
            rows = tally["late"] * ((due <= self.examined) & ~lacked)
            positives = rows @ (tally["positives"] / np.maximum(tally["rows"], 1)).clip(0.0, 1.0)
            late += positives, rows.sum() - positives
        if not late.any():
            return self
        return replace(self, lateness=self.lateness.missed(late, max(news[-1] - self.examined, 1)))

    def advance(self, view: View, pulse: Pulse, flow: Flow) -> Self:
        if flow.outage:
            return self
        release = self
        for period in view.history.periods("due", self.examined + 1, view.period):
            release = release._examine(view, pulse, flow, period)
            if release.examined < period:
                break
        return release._verdict(view, flow) if release.began is not None else release

    def owed(self, view: View) -> float:
        """The labels that the period just due should have, if it has none at all."""
        if self.examined == view.period or not view.history.periods(
            "due", view.period, view.period
        ):
            return 0.0
        due = view.due(view.period)
        if due.labelled.any():
            return 0.0
        lateness, usual = self.lateness, self.coverage.usual
        if view.silence_is_negative:
            return float(due.expected[0] * (lateness.on_time[0] + 1) / (lateness.expected[0] + 1))
        return float(due.rows.sum()) * (usual.share if usual.rows else 1.0)

    def _examine(self, view: View, pulse: Pulse, flow: Flow, period: int) -> Self:
        if view.silence_is_negative and not _reached(view, pulse, flow, period):
            return self
        due = view.due(period)
        count, rarer = due.count, float(due.expected.min())
        done = replace(self, examined=period, waiting_at=None)
        if not count.rows or within(flow.losses.spoilt, period):
            return done
        if not (
            view.silence_is_negative or period <= pulse.through or self._complete(count, rarer)
        ):
            return self
        if within(flow.losses.suspect, period) and not self._complete(count, rarer):
            return done._distrust(period, period)
        if self._counts_coverage(view) and self.coverage.lacks(count, rarer):
            if not self.coverage.low and self.waiting_at in (None, pulse.deliveries):
                return replace(self, waiting_at=pulse.deliveries)
            done = replace(done, coverage=self.coverage.lacked(period, count))
            return done._distrust(period, period)
        return done._observe(view, period, due, count)

    def _observe(self, view: View, period: int, due: Due, count: Count) -> Self:
        memory = max(2 * view.waits[1], view.periods_in(30 * DAY), 12)
        on_time = np.array([count.positives, count.labelled - count.positives]).clip(0.0)
        rows = due.rows if view.silence_is_negative else due.labelled
        seen = (due.logit, rows, due.positives, rows * due.probability)
        vanishing = self.vanishing.observe(period, *seen)
        if (vanishing.suspect or vanishing.ceiling) and _inverted(view, period):
            vanishing = Vanishing()
        return replace(
            self,
            began=view.period if self.began is None else self.began,
            coverage=self.coverage.held(count),
            lateness=self.lateness.due(on_time, due.expected, memory),
            vanishing=vanishing,
        )

    def _verdict(self, view: View, flow: Flow) -> Self:
        assert self.began is not None
        limit = _most_bias(view)
        if view.fixed and view.period - self.began > view.waits[1] and slowed(flow.cohorts, limit):
            return replace(self, lateness=Lateness(), began=view.period, proven=False)
        bias, least = self.lateness.bias(view.silence_is_negative)
        lacking = 0.0 if view.silence_is_negative else self.lateness.lacking()[1]
        release = replace(
            self,
            too_short=bias > 0.6 * limit if self.too_short else least > limit,
            one_class=lacking > (0.0 if self.one_class else _ONE_CLASS),
            proven=self.proven or self._long_enough(view, flow),
        )
        if release.faulty:
            first, ceiling = self.ready + 1, release.vanishing.ceiling
            first = min(first, ceiling.since) if ceiling else first
            return replace(release, ready=release.examined)._distrust(first, release.examined)
        if release.vanishing.suspect or lacking > _ONE_CLASS_SUSPECT or not release.proven:
            return release
        return replace(release, ready=release.examined)

    def _long_enough(self, view: View, flow: Flow) -> bool:
        """A short maturity lowers the first due rows' rate before any label is late enough to
        show it. So those rows wait, unless the labels had clearly run their course."""
        assert self.began is not None
        lateness, limit, waited = self.lateness, _most_bias(view), view.period - self.began
        longest = max(1.5 * view.waits[1], view.periods_in(14 * DAY), 3)
        if not flow.stamped or waited > longest:
            return True
        at_most = lateness.at_most(waited, view.waits[1])
        positives_in = at_most[0] < limit or (view.fixed and tail(flow.cohorts) < 0.6 * limit)
        if view.silence_is_negative:
            return bool(positives_in)
        alike = waited >= 3 and lateness.late.min() >= 10.0 and lateness.bias(False)[0] < limit
        too_few_to_matter = lateness.unlabelled <= limit * lateness.expected.min()
        return bool(alike or too_few_to_matter or (positives_in and at_most[1] < limit))

    def _complete(self, count: Count, rarer: float) -> bool:
        usual = self.coverage.usual
        lacking = count.rows * (1.0 - usual.share) if usual.rows else 0.0
        most = lacking + 2.0 * np.sqrt(lacking) + HARMLESS * rarer
        return bool(count.labelled and count.unlabelled <= most)

    def _counts_coverage(self, view: View) -> bool:
        """Where only positives are told, coverage is the base rate, and its fall may be drift."""
        usual = self.coverage.usual
        told = usual.labelled - usual.positives
        return not view.silence_is_negative or told > 0.5 * (usual.rows - usual.positives)

    def _distrust(self, first: int, last: int) -> Self:
        if first > last:
            return self
        return replace(self, distrusted=joined(self.distrusted, (first, last)))


def _most_bias(view: View) -> float:
    """The log-odds that late labels may take from the observed rate."""
    return max(0.05, 0.7 * view.model.tolerance)


def _inverted(view: View, period: int) -> bool:
    """Where scores rank backwards, the safest rows get the highest ones and look blocked."""
    history = view.history
    latest = history.periods("due", last=period)[-max(_LOOKS) :]
    parts = [history.evidence(view.version, each, view.period) for each in latest]
    for length in _LOOKS:
        groups = [pool(parts[-length:], ())]
        for name in history.layout.segments:
            sums = pool(parts[-length:], (name,))
            codes = sums.columns[name].codes
            groups += (sums.where(codes == code) for code in np.unique(codes))
        if any(map(backwards, groups)):
            return True
    return False


def _reached(view: View, pulse: Pulse, flow: Flow, period: int) -> bool:
    """Whether the feed has passed a due period, or had brought all but a harmless few."""
    through = min(pulse.through, flow.doubt.start * view.step - 1) if flow.doubt else pulse.through
    if period <= through:
        return True
    curve = flow.whole_curve
    if curve is None or not view.fixed or pulse.pause > view.waits[0] / 4:
        return False
    age = view.last_step_by(through) - (period - view.waits[0]) // view.step
    return age >= 0 and bool(curve[min(age, len(curve) - 1)] >= 1.0 - HARMLESS / 2.0)
