"""What happens at the end of a period. The daemon and a replay both come through `close`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice, takewhile

from calwatch.core.findings import Finding
from calwatch.core.times import DAY, instant
from calwatch.decisions import money, versions
from calwatch.decisions.label_view import label_view
from calwatch.decisions.line_state import LineState
from calwatch.decisions.model_state import ModelState, Occasion
from calwatch.decisions.policy import needs_approval, policy_of
from calwatch.decisions.wording import drift as words
from calwatch.decisions.wording import labels as label_words
from calwatch.engine import drift
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.labels.review import review
from calwatch.engine.outcomes import Outcomes
from calwatch.rollups.history import History
from calwatch.rollups.layout import NEVER, SUMS, WAIT_UNIT
from calwatch.store.registry import Origin

_RECENT = 30 * DAY
_RECENT_PERIODS = (4, 90)
_SILENCE = 100
"""After this many periods with no data at all, nothing is left to notice until data comes."""
_RETIREMENT = 7
"""Periods after its last row came due at which a replaced version is no longer watched."""


@dataclass
class Judge:
    state: ModelState
    history: History
    now: int | None = None
    """The time of the daemon's cycle. A replay has none: it lives at the end of each period."""
    live: bool = False
    """Whether `now` is the present. A recorded history ends, and that is no stopped feed."""

    @cached_property
    def policy(self) -> drift.Policy:
        return policy_of(self.state.model)

    @property
    def month(self) -> int:
        """The number of periods that count as recent."""
        fewest, most = _RECENT_PERIODS
        return min(max(_RECENT // self.state.model.period.length, fewest), most)

    def pending(self, last: int) -> list[int]:
        """The periods up to `last` that have yet to be closed, leaving out long silences."""
        first = min((line.closed + 1 for line in self.state.lines.values()), default=-NEVER)
        periods: list[int] = []
        busy = {p for kind in SUMS for p in self.history.periods(kind, first - _SILENCE, last)}
        for period in sorted(busy):
            since = max(period, periods[-1] + 1 if periods else first)
            periods.extend(range(since, min(period + _SILENCE, last) + 1))
        if first <= last and last not in periods[-1:] and (periods or self.state.lines):
            periods.append(last)
        return periods

    def close(self, period: int, *, repair: bool = True) -> None:
        """Take a period's decisions, on what was known by its end."""
        end = self.state.model.period.end(period)
        when = Occasion(end, end if self.now is None else self.now)
        self._note_versions(period, when, repair)
        for line in [t for t in self.state.lines.values() if t.closed < period]:
            self._close(line, period, when, repair)

    def update(self, line: LineState) -> list[Finding]:
        """Refit a challenger that has been held back, and restate each drift at its size now."""
        decision = drift.update(line.drift, self.evidence(line), self.policy)
        line.drift = decision.state
        return [self._backdated(words.finding(each), line) for each in decision.findings]

    def dispose(self, line: LineState, when: Occasion) -> None:
        """Promote a winning challenger, or say once why it must wait for a person."""
        proposal = line.drift.proposal
        if proposal is None:
            line.waiting = None
        elif self._free(line):
            hold = needs_approval(self.state, self.history, line, proposal)
            if hold is None:
                self.promote(line, when)
            elif line.waiting != proposal.calibrator.fingerprint():
                line.waiting = proposal.calibrator.fingerprint()
                self.state.tell(line.version, self._with_case(hold, line, proposal), when.time)

    def promote(self, line: LineState, when: Occasion, *, approved: bool = False) -> None:
        """Put the challenger that the line proposes in force."""
        proposal = line.drift.proposal
        assert proposal is not None
        promoted = Finding("promoted", proposal.challenger.method, words.won(proposal))
        why = self._with_case(promoted, line, proposal)
        origin: Origin = "approval" if approved else "repair"
        self.state.install(line.version, proposal.calibrator, origin, why, when)
        line.drift = line.drift.repaired(proposal.calibrator, line.judged)

    def watched(self) -> list[LineState]:
        return [line for line in self.state.lines.values() if not self._retired(line)]

    def evidence(self, line: LineState) -> Callable[[int], Outcomes]:
        """Each due period's rows, with the labels known by the line's last closed period."""

        @cache
        def of(period: int) -> Outcomes:
            trusted = period <= line.closed and not line.labels.distrusts(period)
            sums = self.history.evidence(line.version, period if trusted else -NEVER, line.closed)
            return line.labels.sifted(sums, period)

        return of

    def recent(self, line: LineState) -> list[int]:
        """About the last month of evidence, without what led to the calibrator in force."""
        if line.evidence_to is None:
            return []
        first = line.evidence_to - self.month + 1
        if line.changed is not None:
            first = min(
                max(first, self.state.model.period.containing(line.changed)), line.evidence_to
            )
        periods = self.history.periods("due", first, line.evidence_to)
        return [period for period in periods if not line.labels.distrusts(period)]

    def _close(self, line: LineState, period: int, when: Occasion, repair: bool) -> None:
        line.closed = period
        if self._retired(line):
            summary = "This model version is no longer in use."
            self.state.close_incidents(line.version, "version_retired", summary, when.time)
            return
        for due in self._ready(line, period, when):
            self._decide(line, due, when, repair)
        if repair:
            self.dispose(line, when)

    def _note_versions(self, period: int, when: Occasion, repair: bool) -> None:
        """Look back too, as predictions may be delivered after their period has closed."""
        state, history = self.state, self.history
        scored = history.periods("scores", last=period)
        new = []
        for version in (v for v in history.rows("due", period) if v not in state.lines):
            # Its predictions were delivered so late that the first sign of them is as due rows.
            own = (each for each in reversed(scored) if version in history.rows("scores", each))
            new += [self._welcome(version, last, when) for last in islice(own, 1)]
        for each in scored[-versions.LOOK_BACK :]:
            for version in history.rows("scores", each):
                if version not in state.lines:
                    new.append(self._welcome(version, each, when))
                state.lines[version].last = max(state.lines[version].last, each)
        if state.lines:
            self._note_version_in_service(period, when)
        for line in new:
            for missed in range(line.first, period):
                self._close(line, missed, when, repair)

    def _note_version_in_service(self, period: int, when: Occasion) -> None:
        state, before = self.state, self.state.current
        state.in_service = versions.in_service(
            self.history, state.lines, before.version if before else None, period
        )
        after = state.current
        if not (before and after) or after is before:
            return
        chosen = after.version == state.model.champion
        if chosen or versions.ran_beside(after, before):
            summary = (
                f"Model version {after.version!r} has replaced {before.version!r} as the one in"
                " service, so its calibrator is the one that is published."
            )
            finding = Finding("version_changed", "champion" if chosen else "traffic", summary)
            state.tell(after.version, finding, when.time)

    def _welcome(self, version: str, last: int, when: Occasion) -> LineState:
        """Start watching a version. It never takes over another version's calibrator."""
        state, history = self.state, self.history
        earlier = reversed(history.periods("scores", last=last))
        *_, first = takewhile(lambda period: version in history.rows("scores", period), earlier)
        is_first = not state.lines
        own = state.in_force(version)
        # A calibrator that was given before any version was known is meant for the first.
        given = [e.calibrator for e in state.history_of("") if is_first and not e.automatic]
        calibrator = own or (given[-1] if given else Calibrator())
        if own is None:
            state.begin(version, calibrator, when.effective)
        line = LineState(
            version, drift.DriftState.start(calibrator), first, last, first - 1, first - 1
        )
        state.lines[version] = line
        if own is None and not is_first:
            summary = (
                f"Model version {version!r} has appeared with no calibrator of its own, so its"
                " scores are used as they are."
            )
            state.tell(version, Finding("data_quality", "new_version", summary), when.time)
        return line

    def _retired(self, line: LineState) -> bool:
        model, period = self.state.model, line.closed
        last_due = model.period.containing(model.period.end(line.last) + model.maturity.plus)
        return (
            line is not self.state.current
            and period > max(last_due, line.evidence_to or last_due) + _RETIREMENT
            and line.version not in self.history.rows("due", period)
        )

    def _ready(self, line: LineState, period: int, when: Occasion) -> list[int]:
        """Review the labels, and give the due periods that can now be judged."""
        entries = self.state.history_of(line.version)
        model = self.state.model
        live = self.live and when.effective - when.time < 2 * model.period.length + model.patience
        latest = line.last if line is self.state.current else None
        before, view = line.labels, label_view(self.history, line.version, period, entries)
        line.labels = review(before, view, latest, live=live)
        for finding in label_words.findings(before, line.labels, view, line.incidents):
            self.state.tell(line.version, finding, when.time)
        ready = min(line.labels.readiness.ready, period)
        return list(self.history.periods("due", line.judged + 1, ready))

    def _decide(self, line: LineState, due: int, when: Occasion, repair: bool) -> None:
        evidence = self.evidence(line)
        line.judged = due
        if not len(evidence(due)):
            return
        decision = drift.decide(line.drift, due, evidence, self.policy)
        line.drift, line.evidence_to = decision.state, due
        for finding in map(words.finding, decision.findings):
            self.state.tell(line.version, self._backdated(finding, line), when.time, due)
        if (back := decision.rollback) and repair and self._free(line):
            why = words.rolled_back(back)
            self.state.install(line.version, back.calibrator, "rollback", why, when)
            line.drift = line.drift.repaired(back.calibrator, due)

    def _backdated(self, finding: Finding, line: LineState) -> Finding:
        """The engine dates an onset by due time; people want to know which predictions are hit."""
        if finding.onset is None:
            return finding
        period, due = (
            self.state.model.period,
            self.history.tally("due", line.version, finding.onset),
        )
        wait = WAIT_UNIT * int(due["wait"].sum()) // max(int(due["rows"].sum()), 1)
        made = period.containing(period.start(finding.onset) + period.length // 2 - wait)
        details = {**finding.details, "onset_due_period": finding.onset}
        return replace(finding, onset=made, details=details)

    def _with_case(self, finding: Finding, line: LineState, proposal: drift.Proposal) -> Finding:
        """Add a challenger's trial, and what it does to the recent decisions."""
        onsets = (event.details.get("onset_due") for event in line.incidents.values())
        onset = self.state.model.period.containing(
            min(map(instant, filter(None, onsets)), default=0)
        )
        periods = [period for period in self.recent(line) if period >= onset]
        before, after = line.drift.calibrator, proposal.calibrator
        effect = money.effect(self.history, line.version, periods, line.closed, before, after)
        case = {**words.case(proposal), "money": effect}
        summary = f"{finding.summary} {effect['summary']}" if effect else finding.summary
        return replace(finding, summary=summary, details={**case, **finding.details})

    def _free(self, line: LineState) -> bool:
        return not (self.state.paused or line.labels.holds_repairs)
