"""What the report on a monitored model shows, whether it is stored or was replayed."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from calwatch.analysis.checking import Result
from calwatch.analysis.checking.parts import segment_parts
from calwatch.analysis.checking.verdict import PRECISION, RISK
from calwatch.analysis.replaying.results import ModelReplay
from calwatch.config import Model
from calwatch.core.events import Event
from calwatch.core.times import DAY, SECOND, Instant
from calwatch.decisions.judge import Judge
from calwatch.decisions.line_state import LineState
from calwatch.decisions.records import LabelFigures, Summary, WaitingChallenger
from calwatch.decisions.summary import label_figures, summarise
from calwatch.decisions.verdicts import ModelVerdict
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats
from calwatch.engine.measures import measure_sums
from calwatch.engine.measures.grades import Grade, backtest
from calwatch.engine.measures.segments import Region
from calwatch.engine.measures.shifts import judge as test
from calwatch.engine.measures.versions import VersionComparison
from calwatch.engine.money import Effect, close_region
from calwatch.engine.outcomes import Outcomes, Segment, quantiles
from calwatch.engine.periods import PERIOD_ZERO
from calwatch.report import charts, pricing, served, versions, wording
from calwatch.report.calibration import Calibration
from calwatch.report.drawing import Chart
from calwatch.report.served import DueOutcomes
from calwatch.report.timeline import Timeline
from calwatch.rollups.layout import NEVER

Losses = tuple[float | None, float | None]
"""The log loss of the raw scores, and of the probabilities that were in force."""

_NEARLY_ALL = 0.9
"""Delays are known only to the period, so labels that come within their own have no curve."""


@dataclass(frozen=True)
class Certificates:
    counts: Mapping[str, int]
    headrooms: Floats

    def chart(self) -> Chart | None:
        draw = partial(charts.headroom, rooms=self.headrooms)
        return Chart("Certificate headroom", draw) if len(self.headrooms) else None


@dataclass(frozen=True)
class ChallengerView:
    """One that has won its trial, and waits."""

    version: str
    calibrator: Calibrator
    details: WaitingChallenger
    chart: Chart
    command: str


@dataclass(frozen=True)
class Monitored:
    judge: Judge
    events: Sequence[Event]
    counts: Mapping[str, int]
    """Of the rows taken in, by name."""
    as_of: Instant
    replayed: ModelReplay | None = None
    """A replay has the rows, and so exact log losses and savings."""
    certificates: Certificates | None = None
    periods: int = NEVER
    """How far back the history is shown."""
    overdue: bool = False
    stored: ModelVerdict | None = None
    """What `status` says of a stored model, whose sources may be failing."""
    failure: Event | None = None
    pairs: versions.PairsOf | None = None
    """None for a page, which must not wait for every shared row to be read."""

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.judge)

    @property
    def model(self) -> Model:
        return self.judge.state.model

    @property
    def verdict(self) -> ModelVerdict:
        return self.stored or ModelVerdict(self.summary.state, self.summary.cause)

    @cached_property
    def line(self) -> LineState | None:
        """The version whose recent rows are shown: one that drifts, or else the one in service."""
        state = self.judge.state
        drifting = [
            x for x in state.lines.values() if any(e.kind == "drift" for e in x.incidents.values())
        ]
        return drifting[0] if drifting and state.current not in drifting else state.current

    @property
    def several_versions(self) -> bool:
        return len(self.judge.state.lines) > 1

    @property
    def incidents(self) -> list[Event]:
        lines = self.judge.state.lines.values()
        opened = [event for line in lines for event in line.incidents.values()]
        opened += filter(None, [self.failure])
        return sorted(opened, key=lambda event: (event.kind != "drift", event.time))

    def number_of(self, kind: str) -> int:
        return sum(event.kind == kind for event in self.events)

    @cached_property
    def timeline(self) -> Timeline | None:
        lines = list(self.judge.state.lines.values())
        last = max((line.judged for line in lines), default=PERIOD_ZERO)
        found = served.as_served(self.judge, lines, last - self.periods + 1, last)
        return Timeline(*found, self.events) if found else None

    @cached_property
    def window(self) -> DueOutcomes | None:
        """The rows that the diagrams show: a replay's whole history, or else the recent ones."""
        if self.replayed and self.timeline:
            edges = self.timeline.grid.edges
            return DueOutcomes(
                Instant(int(edges[0])), Instant(int(edges[-1])), self.timeline.outcomes
            )
        return self._recent

    @cached_property
    def calibration(self) -> Calibration | None:
        return calibration_of(self.judge, self.window.outcomes) if self.window else None

    @cached_property
    def log_losses(self) -> Losses:
        if self.replayed:
            return self.replayed.raw_log_loss, self.replayed.log_loss
        if not self.timeline:
            return None, None
        outcomes = self.timeline.outcomes
        return outcomes.log_loss(outcomes.score), outcomes.log_loss(outcomes.probability)

    def over_time(self) -> list[Chart]:
        """All rows, and the segments of the latest alarms."""
        alarmed = [e.segment for e in reversed(self.events) if e.kind == "drift" and e.segment]
        segments: list[Segment] = [(), *list(dict.fromkeys(alarmed))[:2]]
        return self.timeline.charts(segments) if self.timeline else []

    def curves(self, before: Calibrator, after: Calibrator, names: tuple[str, str]) -> Chart:
        scores = np.linspace(0.02, 0.98, 9)
        if self._recent:
            seen, shares = self._recent.outcomes, np.linspace(0.005, 0.995, 9)
            scores = quantiles(seen.score, seen.rows, shares)
        named = dict(zip(names, (before, after), strict=True))
        region = self.judge.policy.decision_region
        draw = partial(charts.curves, named=named, scores=scores, region=region)
        return Chart(f"The calibrator: {names[0]} and {names[1]}", draw)

    def challengers(self) -> Iterator[ChallengerView]:
        state = self.judge.state
        for line, summary in zip(self.judge.watched(), self.summary.versions, strict=True):
            if not ((repair := self.judge.repair(line)) and summary.challenger):
                continue
            before, after = state.in_force(line.version) or Calibrator(), repair.calibrator
            impact = state.ledger.impact(line.version, after) if state.ledger else None
            case = summary.challenger.to_dict() | {
                "certificates": impact and impact.to_dict(),
                "money": self.judge.effect(line),
            }
            details = WaitingChallenger.model_validate(case)
            approve = ["calibrators", "approve", after.fingerprint()[:12], "-m", self.model.name]
            chart = self.curves(before, after, ("in force", "challenger"))
            yield ChallengerView(
                line.version, after, details, chart, shlex.join(["calwatch", *approve])
            )

    def latest_change(self) -> Chart | None:
        state = self.judge.state
        entries = state.lineage(state.current) if state.current else state.history_of(state.version)
        entries = [entry for entry in entries if entry.origin != "line"]
        *_, before, after = (Calibrator(), Calibrator(), *(entry.calibrator for entry in entries))
        return None if before == after else self.curves(before, after, ("before", "in force"))

    @cached_property
    def money(self) -> dict[str, Effect]:
        rule = self.model.money
        return pricing.price(rule, self) if rule else {}

    @property
    def proposed_region(self) -> Region | None:
        rule, rows = self.model.money, self.window and self.window.outcomes
        if not (rule and rows) or self.judge.policy.decision_region:
            return None
        return close_region(rule, rows.probability, rows.amount, rows.rows)

    @property
    def comparisons(self) -> list[VersionComparison]:
        pairs = self.replayed.pairs if self.replayed else self.pairs
        return list(versions.compare(self.judge.state, pairs)) if pairs else []

    @property
    def grades(self) -> tuple[Grade, ...]:
        if not (self.model.masterscale and self.window):
            return ()
        rows = self.window.outcomes
        return backtest(self.model.masterscale, rows)

    @cached_property
    def feed(self) -> LabelFigures:
        return label_figures(self.judge, self.line) if self.line else LabelFigures()

    def labels(self) -> list[Chart]:
        found, maturity = [], self.model.maturity
        curve = self.feed.delay_curve
        if curve and curve[0].share < _NEARLY_ALL:
            seconds, shares = np.array([(p.age_seconds, p.share) for p in curve]).T
            ages = seconds / (DAY / SECOND)
            fixed = None if maturity.column else maturity.plus / DAY
            draw = partial(charts.delays, named={"positives": (ages, shares)}, maturity=fixed)
            found.append(Chart("How long labels take", draw))
        if buckets := self.feed.coverage_by_bucket:
            covered = [np.nan if b.coverage is None else b.coverage for b in buckets]
            found.append(Chart("Label coverage", partial(charts.coverage, shares=covered)))
        return found

    @property
    def headline(self) -> str:
        if not self.replayed:
            return wording.standing(self.verdict.state, self.incidents, self.several_versions)
        if not self.timeline:
            return "Nothing to judge: no prediction came due with a label."
        changes = sum(map(self.number_of, wording.CHANGES))
        return wording.replayed(self.number_of("drift"), changes)

    @property
    def recap(self) -> str:
        if self.replayed:
            return ""
        return wording.recap(self.events, self.certificates.counts if self.certificates else {})

    def plots(self) -> list[list[Chart]]:
        cards = [chart for _, chart in self.calibration.cards()] if self.calibration else []
        return [self.over_time()[:1], cards[:3]]

    @cached_property
    def _recent(self) -> DueOutcomes | None:
        return served.recent(self.judge, self.line, self.events) if self.line else None


def calibration_of(judge: Judge, outcomes: Outcomes) -> Calibration:
    policy = judge.policy
    region, tolerance = policy.decision_region, policy.tolerance
    measured = measure_sums(outcomes, outcomes.probability, [(), *policy.watched], region)
    results = [Result(**vars(m)) for m in measured]
    shifts = test(segment_parts(results, region), tolerance, RISK, max(PRECISION, tolerance))
    return Calibration.of(outcomes, results, shifts, region, tolerance)
