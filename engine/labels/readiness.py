"""Which due periods may be judged, and which are unfit to be."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Self

import numpy as np

from calwatch.engine.drift.sampling import usual_weight
from calwatch.engine.labels.coverage import CoverageTest, LabelCounts
from calwatch.engine.labels.deliveries import Deliveries
from calwatch.engine.labels.flow import Flow
from calwatch.engine.labels.gaps import HARMLESS
from calwatch.engine.labels.lateness import Lateness, slowed, tail
from calwatch.engine.labels.separation import Separation
from calwatch.engine.labels.spans import Span, joined, within
from calwatch.engine.labels.vanishing import VanishingTest, backwards
from calwatch.engine.labels.view import RollupView
from calwatch.engine.logodds import Floats
from calwatch.engine.outcomes import Outcomes, pool
from calwatch.engine.periods import PERIOD_ZERO, PeriodNumber

_ONE_CLASS_SUSPECT, _ONE_CLASS = 5.0, 20.0
"""Expected labels of a class that has none: judging waits at the first, a fault is the second."""
_LEAST_BIAS, _OF_TOLERANCE = 0.05, 0.7
"""Late labels may bias the rate by these log-odds, or by this share of the drift tolerance."""
_CLEARLY_UNDER = 0.6
"""Of that limit. An estimate of the bias with no bound of its own must be so far below it."""
_MEMORY_TIME, _MEMORY_PERIODS = timedelta(days=30), 12
"""Late labels are remembered for two maturities, and for at least this long."""
_PROOF_MATURITIES, _PROOF_TIME, _PROOF_PERIODS = 1.5, timedelta(days=14), 3
"""The first due rows wait at most the longest of these, by when late labels would have shown."""
_FEWEST_LATE = 10.0
"""Late labels of each class, to say that both are equally late."""
_COMPLETE_SIGMAS = 2.0
"""Standard errors by which a complete period's unlabelled rows may exceed the usual."""
_SHORT_PAUSE = 0.25
"""Of the maturity. Over a longer pause the delay curve is too coarse to say what has come."""
_LOOKS = (1, 2, 4, 16)
"""Numbers of periods over which scores are tested for inversion, whose start is not known."""


@dataclass(frozen=True)
class Readiness:
    """How far the due periods may be judged, and the faults that their labels have shown."""

    examined: PeriodNumber = PERIOD_ZERO
    """The latest due period whose labels have been looked at."""
    ready: PeriodNumber = PERIOD_ZERO
    """The latest that may be judged."""
    distrusted: tuple[Span, ...] = ()
    coverage: CoverageTest = field(default_factory=CoverageTest)
    lateness: Lateness = field(default_factory=Lateness)
    vanishing: VanishingTest = field(default_factory=VanishingTest)
    separation: Separation = field(default_factory=Separation)
    too_short: bool = False
    one_class: bool = False
    began: PeriodNumber | None = None
    """When the first due period was examined."""
    proven: bool = False
    """Whether the first due rows have shown that the maturity is long enough."""

    @property
    def faulty(self) -> bool:
        return bool(
            self.too_short or self.one_class or self.vanishing.ceiling or self.separation.found
        )

    def missed(self, view: RollupView, news: Sequence[PeriodNumber], flow: Flow) -> Self:
        """Count the labels that came for due periods already examined."""
        if self.began is None or flow.outage:
            return self
        late = np.zeros(2)
        for period in news:
            tally = view.rollups.arrivals(period)
            if not tally["late"].any():
                continue
            due = (
                tally["predicted"] + view.waits[0] if view.settings.fixed else np.array(period - 1)
            )
            # A backfill says nothing about the maturity.
            lacked = within(flow.gaps.spoilt + (() if self.faulty else self.distrusted), due)
            rows = tally["late"] * ((due <= self.examined) & ~lacked) / view.unit
            rate = tally["positives"] / np.where(tally["rows"] > 0, tally["rows"], view.unit)
            positives = rows @ rate.clip(0.0, 1.0)
            late += positives, rows.sum() - positives
        if not late.any():
            return self
        return replace(self, lateness=self.lateness.missed(late, max(news[-1] - self.examined, 1)))

    def advance(self, view: RollupView, deliveries: Deliveries, flow: Flow) -> Self:
        if flow.outage:
            return self
        readiness = self
        for period in view.rollups.periods("due", self.examined + 1, view.period):
            readiness = readiness._examine(view, deliveries, flow, period)
            if readiness.examined < period:
                break
        return readiness._verdict(view, flow) if readiness.began is not None else readiness

    def owed(self, view: RollupView) -> float:
        """The labels that the period just due should have, if it has none at all."""
        if self.examined == view.period or not view.rollups.periods(
            "due", view.period, view.period
        ):
            return 0.0
        due, labelled = view.due(view.period)
        if labelled.rows.any():
            return 0.0
        lateness, usual = self.lateness, self.coverage.usual
        if view.settings.silence_is_negative:
            return float(_expected(due)[0] * (lateness.on_time[0] + 1) / (lateness.expected[0] + 1))
        return float(due.rows.sum()) / usual_weight(due) * (usual.share if usual.rows else 1.0)

    def _examine(
        self, view: RollupView, deliveries: Deliveries, flow: Flow, period: PeriodNumber
    ) -> Self:
        if view.settings.silence_is_negative and not _reached(view, deliveries, flow, period):
            return self
        due, labelled = view.due(period)
        count, rarer = (
            LabelCounts.of(due, labelled),
            float(_expected(due).min()) / usual_weight(due),
        )
        done = replace(self, examined=period)
        if not count.rows or within(flow.gaps.spoilt, period):
            return done
        if not (
            view.settings.silence_is_negative
            or period <= deliveries.through
            or self._complete(count, rarer)
        ):
            return self
        if within(flow.gaps.suspect, period) and not self._complete(count, rarer):
            return done._distrust(period, period)
        if self._counts_coverage(view) and self.coverage.lacks(count, rarer):
            done = replace(done, coverage=self.coverage.lacked(period, count))
            return done._distrust(period, period)
        return done._observe(view, period, due, labelled, count)

    def _observe(
        self,
        view: RollupView,
        period: PeriodNumber,
        due: Outcomes,
        labelled: Outcomes,
        count: LabelCounts,
    ) -> Self:
        memory = max(2 * view.waits[1], view.periods_in(_MEMORY_TIME), _MEMORY_PERIODS)
        positives = labelled.positives.sum()
        on_time = np.array([positives, labelled.rows.sum() - positives]).clip(0.0)
        seen = view.plain(due if view.settings.silence_is_negative else labelled)
        vanishing = self.vanishing.observe(period, seen)
        separation = (
            Separation() if view.settings.confirmed else self.separation.observe(period, seen)
        )
        if (vanishing.suspect or vanishing.ceiling) and _inverted(view, period):
            vanishing = VanishingTest()
        # The period in which such labels end has some of them too.
        marked = self._distrust(period, period) if self.separation.found else self
        return replace(
            marked,
            began=view.period if self.began is None else self.began,
            coverage=self.coverage.held(count),
            lateness=self.lateness.due(on_time, _expected(due), memory),
            vanishing=vanishing,
            separation=separation,
        )

    def _verdict(self, view: RollupView, flow: Flow) -> Self:
        assert self.began is not None
        limit = _most_bias(view)
        if (
            view.settings.fixed
            and view.period - self.began > view.waits[1]
            and slowed(flow.cohorts, limit)
        ):
            return replace(self, lateness=Lateness(), began=view.period, proven=False)
        bias, least = self.lateness.bias(view.settings.silence_is_negative)
        lacking = 0.0 if view.settings.silence_is_negative else self.lateness.lacking()[1]
        readiness = replace(
            self,
            too_short=bias > _CLEARLY_UNDER * limit if self.too_short else least > limit,
            one_class=lacking > (0.0 if self.one_class else _ONE_CLASS),
            proven=self.proven or self._long_enough(view, flow),
        )
        if readiness.faulty:
            first, ceiling = self.ready + 1, readiness.vanishing.ceiling
            first = min(first, ceiling.since) if ceiling else first
            if readiness.separation.found and (since := readiness.separation.since) is not None:
                first = min(first, since - 1)
            return replace(readiness, ready=readiness.examined)._distrust(first, readiness.examined)
        suspect = readiness.vanishing.suspect or readiness.separation.suspect
        if suspect or lacking > _ONE_CLASS_SUSPECT or not readiness.proven:
            return readiness
        return replace(readiness, ready=readiness.examined)

    def _long_enough(self, view: RollupView, flow: Flow) -> bool:
        """A short maturity lowers the first due rows' rate before any label is late enough to
        show it. So those rows wait, unless the labels had clearly run their course."""
        assert self.began is not None
        lateness, limit, waited = self.lateness, _most_bias(view), view.period - self.began
        longest = max(
            _PROOF_MATURITIES * view.waits[1], view.periods_in(_PROOF_TIME), _PROOF_PERIODS
        )
        if not flow.stamped or waited > longest:
            return True
        at_most = lateness.at_most(waited, view.waits[1])
        positives_in = at_most[0] < limit or (
            view.settings.fixed and tail(flow.cohorts) < _CLEARLY_UNDER * limit
        )
        if view.settings.silence_is_negative:
            return bool(positives_in)
        alike = (
            waited >= _PROOF_PERIODS
            and lateness.late.min() >= _FEWEST_LATE
            and lateness.bias(False)[0] < limit
        )
        too_few_to_matter = lateness.unlabelled <= limit * lateness.expected.min()
        return bool(alike or too_few_to_matter or (positives_in and at_most[1] < limit))

    def _complete(self, count: LabelCounts, rarer: float) -> bool:
        usual = self.coverage.usual
        lacking = count.rows * (1.0 - usual.share) if usual.rows else 0.0
        most = lacking + _COMPLETE_SIGMAS * np.sqrt(lacking) + HARMLESS * rarer
        return bool(count.labelled and count.unlabelled <= most)

    def _counts_coverage(self, view: RollupView) -> bool:
        """Where only positives are told, coverage is the base rate, and its fall may be drift."""
        usual = self.coverage.usual
        told = usual.labelled - usual.positives
        return not view.settings.silence_is_negative or told > 0.5 * (usual.rows - usual.positives)

    def _distrust(self, first: PeriodNumber, last: PeriodNumber) -> Self:
        if first > last:
            return self
        return replace(self, distrusted=joined(self.distrusted, (first, last)))


def _expected(due: Outcomes) -> Floats:
    """The positives and the negatives that the probabilities predict."""
    positives = due.rows @ due.probability
    return np.array([positives, due.rows.sum() - positives])


def _most_bias(view: RollupView) -> float:
    """The log-odds that late labels may take from the observed rate."""
    return max(_LEAST_BIAS, _OF_TOLERANCE * view.settings.tolerance)


def _inverted(view: RollupView, period: PeriodNumber) -> bool:
    """Where scores rank backwards, the safest rows get the highest ones and look blocked."""
    latest = view.rollups.periods("due", last=period)[-max(_LOOKS) :]
    parts = [view.plain(view.rollups.evidence(each, view.period)) for each in latest]
    for length in _LOOKS:
        groups = [pool(parts[-length:], ())]
        for name in parts[-1].columns:
            sums = pool(parts[-length:], (name,))
            codes = sums.columns[name].codes
            groups += (sums.where(codes == code) for code in np.unique(codes))
        if any(map(backwards, groups)):
            return True
    return False


def _reached(view: RollupView, deliveries: Deliveries, flow: Flow, period: PeriodNumber) -> bool:
    """Whether the feed has passed a due period, or had brought all but a harmless few."""
    through = (
        min(deliveries.through, view.start_of(flow.doubt.start) - 1)
        if flow.doubt
        else deliveries.through
    )
    if period <= through:
        return True
    curve = flow.whole_curve
    if curve is None or not view.settings.fixed or deliveries.pause > _SHORT_PAUSE * view.waits[0]:
        return False
    age = view.last_step_by(through) - (period - view.waits[0]) // view.step
    return age >= 0 and bool(curve[min(age, len(curve) - 1)] >= 1.0 - HARMLESS / 2.0)
