"""The review of the labels at the end of each period, and what it carries to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from pydantic import TypeAdapter

from calwatch.core.findings import Finding
from calwatch.decisions.labels import wording
from calwatch.decisions.labels.flow import Flow
from calwatch.decisions.labels.predictions import Predictions
from calwatch.decisions.labels.pulse import Pulse
from calwatch.decisions.labels.release import Release
from calwatch.decisions.labels.state import State
from calwatch.decisions.labels.view import View
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.labels.cohorts import LENGTH
from calwatch.engine.labels.coverage import Coverage
from calwatch.engine.outcomes import Outcomes
from calwatch.rollups.history import History
from calwatch.store.registry import Entry

_FULLY_LABELLED = 0.8
"""Below this coverage, a change in who gets a label would look like an early warning."""


@dataclass(frozen=True)
class Feed:
    state: State | None = None
    open: tuple[str, ...] = ()
    """The keys of the incidents that it has opened."""
    accepting: bool = False

    def distrusts(self, period: int) -> bool:
        """Whether the labels of a due period are unfit to be evidence."""
        spans = self.state.flow.losses.spoilt + self.state.release.distrusted if self.state else ()
        return any(first <= period <= last for first, last in spans)

    def sifted(self, sums: Outcomes, period: int) -> Outcomes:
        """A due period's rows, without those whose scores were stuck."""
        return self.state.predictions.stuck.without(sums, period) if self.state else sums

    @property
    def holds_repairs(self) -> bool:
        if self.state is None:
            return False
        release = self.state.release
        return bool(self.state.flow.outage or release.faulty or release.coverage.failing)

    def accepted(self) -> Self:
        """A person says that the labels are right to have become fewer."""
        return replace(self, accepting=True) if wording.LABEL_FEED in self.open else self

    def to_dict(self) -> dict[str, Any]:
        return dict(_adapter().dump_python(self, mode="json"))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Feed":
        return _adapter().validate_python(stored)


@cache
def _adapter() -> TypeAdapter[Feed]:
    """Built on first use, which a command that reads no state is spared."""
    return TypeAdapter(Feed)


@dataclass(frozen=True)
class Review:
    feed: Feed
    ready: int | None
    """The latest due period that the labels have demonstrably reached."""
    findings: tuple[Finding, ...] = ()


def review(
    feed: Feed,
    history: History,
    version: str,
    period: int,
    entries: Sequence[Entry],
    latest: int | None = None,
    *,
    live: bool = False,
) -> Review:
    """Look at the labels as they stood at the end of a period.

    `latest` is the period of the version's latest prediction, if it is in service. `live` says that
    the period has only just ended. Only then is an end of the predictions news: every recorded
    history has one.
    """
    view = View(history, version, period, entries[-1].calibrator if entries else Calibrator())
    state = feed.state
    if state and state.period >= period:
        state = _retraced(state, view, entries)
    if state and feed.accepting:
        release = replace(state.release, coverage=Coverage())
        state = replace(state, flow=state.flow.accepted(view), release=release)
    state = _advance(state, view, entries)
    state = replace(state, predictions=state.predictions.silent_since(view, latest, live))
    standing = wording.standing(state, view)
    findings = [wording.resolution(key, state, view) for key in feed.open if key not in standing]
    findings += [finding for key, finding in standing.items() if key not in feed.open]
    told = wording.of_segments(feed.state.predictions) if feed.state else []
    findings += [each for each in wording.of_segments(state.predictions) if each not in told]
    return Review(Feed(state, tuple(standing)), state.release.ready, tuple(findings))


def _advance(state: State | None, view: View, entries: Sequence[Entry]) -> State:
    if state is None:
        before = view.period - 1
        scores = Predictions(before, view.calibrator.fingerprint())
        state = State(
            before, Pulse(view.period, before), Flow.start(view), Release(before, before), scores
        )
    news = state.pulse.news(view)
    flow = state.flow.read(view, news)
    if flow.outage and flow.outage.cause == "quiet" and state.pulse.filled_by(view, news):
        flow = replace(flow, outage=None)
    pulse = state.pulse.after(view, news, _is_batch(view, flow, news))
    release = state.release.missed(view, news, flow)
    flow = flow.assess(view, pulse)
    release = release.advance(view, pulse, flow)
    if pulse.silence(view) and not flow.outage:
        since = pulse.first - 1 if pulse.latest is None else pulse.latest
        pulse = replace(pulse, owed=max(pulse.owed + release.owed(view), flow.owed(view, since)))
        flow = flow.silenced(view, since) if pulse.dead(view) else flow
    if flow.lead and not _may_warn(view, flow, release):
        flow = replace(flow, lead=None)
    predictions = state.predictions.after(view, pulse.first, entries)
    return State(view.period, pulse, flow, release, predictions)


def _is_batch(view: View, flow: Flow, news: Sequence[int]) -> bool:
    """Whether a silence held labels, by the delivery's size, where none were counted as owed."""
    if not news or (flow.curve is not None and not flow.outage):
        return False
    return int(view.history.tally("arrivals", view.version, news[-1])["rows"].sum()) >= 5


def _may_warn(view: View, flow: Flow, release: Release) -> bool:
    if flow.outage or release.faulty or release.coverage.low or not release.proven:
        return False
    return view.silence_is_negative or release.coverage.usual.share >= _FULLY_LABELLED


def _retraced(state: State, view: View, entries: Sequence[Entry]) -> State | None:
    """The state before a period that comes again, after a wrong clock was put right."""
    again = None
    for period in range(max(state.pulse.first, view.period - LENGTH * view.step), view.period):
        again = _advance(again, replace(view, period=period), entries)
    return again
