"""What happens at the end of a period. The daemon and a replay both come through `close`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

from calwatch.core.times import DAY, instant
from calwatch.decisions import labels, money
from calwatch.decisions.dossier import Dossier, Occasion
from calwatch.decisions.policy import needs_approval, policy_of
from calwatch.decisions.track import Track
from calwatch.engine import drift
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.findings import Finding
from calwatch.engine.sums import Sums
from calwatch.rollups.history import History
from calwatch.rollups.layout import NEVER, SUMS, WAIT_UNIT
from calwatch.store.registry import Origin

_RECENT = 30 * DAY
_RECENT_PERIODS = (4, 90)
_SILENCE = 100
"""After this many periods with no data at all, nothing is left to notice until data comes."""
_RETIREMENT = 7
"""Periods after its last row came due at which a replaced version is no longer watched."""
_TRAFFIC_KEPT = 0.2
"""From one period to the next: enough that a stray row on a quiet day changes no version."""


@dataclass
class Judge:
    dossier: Dossier
    history: History
    now: int | None = None
    """The time of the daemon's cycle. A replay has none: it lives at the end of each period."""
    live: bool = False
    """Whether `now` is the present. A recorded history ends, and that is no stopped feed."""

    @cached_property
    def policy(self) -> drift.Policy:
        return policy_of(self.dossier.model)

    def pending(self, last: int) -> list[int]:
        """The periods up to `last` that have yet to be closed, leaving out long silences."""
        first = min((track.closed + 1 for track in self.dossier.tracks.values()), default=-NEVER)
        periods: list[int] = []
        busy = {p for kind in SUMS for p in self.history.periods(kind, first - _SILENCE, last)}
        for period in sorted(busy):
            since = max(period, periods[-1] + 1 if periods else first)
            periods.extend(range(since, min(period + _SILENCE, last) + 1))
        if first <= last and last not in periods[-1:] and (periods or self.dossier.tracks):
            periods.append(last)
        return periods

    def close(self, period: int, *, repair: bool = True) -> None:
        """Take a period's decisions, on what was known by its end."""
        end = self.dossier.model.period.end(period)
        when = Occasion(end, end if self.now is None else self.now)
        for version in self.history.versions(period):
            track = self.dossier.tracks.get(version) or self._welcome(version, period, when)
            track.last = max(track.last, period)
        self._count_traffic(period)
        for track in [t for t in self.dossier.tracks.values() if t.closed < period]:
            track.closed = period
            if self._retired(track):
                summary = "This model version is no longer in use."
                self.dossier.close_incidents(track.version, "version_retired", summary, end)
                continue
            for due in self._ready(track, period, when):
                self._decide(track, due, when, repair)
            if repair:
                self.dispose(track, when)

    def update(self, track: Track) -> list[Finding]:
        """Refit a challenger that has been held back, and restate each drift at its size now."""
        decision = drift.update(track.watch, self.evidence(track), self.policy)
        track.watch = decision.watch
        return [self._backdated(finding, track) for finding in decision.findings]

    def dispose(self, track: Track, when: Occasion) -> None:
        """Promote a winning challenger, or say once why it must wait for a person."""
        proposal = track.watch.proposal
        if proposal is None:
            track.waiting = None
        elif self._free(track):
            hold = needs_approval(self.dossier, self.history, track, proposal)
            if hold is None:
                self.promote(track, when)
            elif track.waiting != proposal.calibrator.fingerprint():
                track.waiting = proposal.calibrator.fingerprint()
                self.dossier.tell(track.version, self._with_case(hold, track, proposal), when.time)

    def promote(self, track: Track, when: Occasion, *, approved: bool = False) -> None:
        """Put the challenger that the track proposes in force."""
        proposal = track.watch.proposal
        assert proposal is not None
        why = self._with_case(
            Finding("promoted", proposal.method, proposal.summary), track, proposal
        )
        origin: Origin = "approval" if approved else "repair"
        self.dossier.install(track.version, proposal.calibrator, origin, why, when)
        track.watch = drift.promote(track.watch, track.judged)

    def watched(self) -> list[Track]:
        return [track for track in self.dossier.tracks.values() if not self._retired(track)]

    def evidence(self, track: Track) -> Callable[[int], Sums]:
        """Each due period's rows, with the labels known by the track's last closed period."""

        @cache
        def of(period: int) -> Sums:
            trusted = period <= track.closed and not track.feed.distrusts(period)
            sums = self.history.evidence(track.version, period if trusted else -NEVER, track.closed)
            return track.feed.sifted(sums, period)

        return of

    def recent(self, track: Track) -> list[int]:
        """About the last month of evidence, without what led to the calibrator in force."""
        if track.evidence_to is None:
            return []
        fewest, most = _RECENT_PERIODS
        length = min(max(_RECENT // self.dossier.model.period.length, fewest), most)
        first = track.evidence_to - length + 1
        if track.changed is not None:
            first = min(
                max(first, self.dossier.model.period.containing(track.changed)), track.evidence_to
            )
        periods = self.history.periods("due", first, track.evidence_to)
        return [period for period in periods if not track.feed.distrusts(period)]

    def _welcome(self, version: str, period: int, when: Occasion) -> Track:
        """Start watching a version. It never takes over another version's calibrator."""
        dossier = self.dossier
        is_first = not dossier.tracks
        own = dossier.in_force(version)
        # A calibrator given before any version was known is meant for the first.
        calibrator = own or (dossier.in_force("") if is_first else None) or Calibrator()
        if own is None:
            dossier.begin(version, calibrator, when.effective)
        track = Track(
            version,
            drift.start(calibrator),
            first=period,
            last=period,
            closed=period - 1,
            judged=period - 1,
        )
        dossier.tracks[version] = track
        if own is None and not is_first:
            summary = (
                f"Model version {version!r} has appeared with no calibrator of its own, so its"
                " scores are used as they are."
            )
            dossier.tell(version, Finding("data_quality", "new_version", summary), when.time)
        return track

    def _count_traffic(self, period: int) -> None:
        if self.history.versions(period):
            for track in (t for t in self.dossier.tracks.values() if t.closed < period):
                rows = self.history.tally("scores", track.version, period)["rows"].sum()
                track.traffic = _TRAFFIC_KEPT * track.traffic + float(rows)

    def _retired(self, track: Track) -> bool:
        model, period = self.dossier.model, track.closed
        last_due = model.period.containing(model.period.end(track.last) + model.maturity.plus)
        return (
            track is not self.dossier.current
            and period > max(last_due, track.evidence_to or last_due) + _RETIREMENT
            and not len(self.history.tally("due", track.version, period))
        )

    def _ready(self, track: Track, period: int, when: Occasion) -> list[int]:
        """Review the labels, and give the due periods that can now be judged."""
        entries = self.dossier.history_of(track.version)
        model = self.dossier.model
        live = self.live and when.effective - when.time < 2 * model.period.length + model.patience
        review = labels.review(track.feed, self.history, track.version, period, entries, live=live)
        track.feed = review.feed
        for finding in review.findings:
            self.dossier.tell(track.version, finding, when.time)
        if review.ready is None:
            return []
        return list(self.history.periods("due", track.judged + 1, min(review.ready, period)))

    def _decide(self, track: Track, due: int, when: Occasion, repair: bool) -> None:
        evidence = self.evidence(track)
        track.judged = due
        if not len(evidence(due)):
            return
        decision = drift.decide(track.watch, due, evidence, self.policy)
        track.watch, track.evidence_to = decision.watch, due
        for finding in decision.findings:
            if finding.kind != "rolled_back":
                self.dossier.tell(track.version, self._backdated(finding, track), when.time, due)
            elif decision.rollback and repair and self._free(track):
                self.dossier.impose(track.version, decision.rollback, "rollback", finding, when)

    def _backdated(self, finding: Finding, track: Track) -> Finding:
        """The engine dates an onset by due time; people want to know which predictions are hit."""
        if finding.onset is None:
            return finding
        period, due = (
            self.dossier.model.period,
            self.history.tally("due", track.version, finding.onset),
        )
        wait = WAIT_UNIT * int(due["wait"].sum()) // max(int(due["rows"].sum()), 1)
        made = period.containing(period.start(finding.onset) + period.length // 2 - wait)
        details = {**finding.details, "onset_due_period": finding.onset}
        return replace(finding, onset=made, details=details)

    def _with_case(self, finding: Finding, track: Track, proposal: drift.Proposal) -> Finding:
        """Add a challenger's trial, and what it does to the recent decisions."""
        onsets = (event.details.get("onset_due") for event in track.incidents.values())
        onset = self.dossier.model.period.containing(
            min(map(instant, filter(None, onsets)), default=0)
        )
        periods = [period for period in self.recent(track) if period >= onset]
        before, after = track.watch.calibrator, proposal.calibrator
        effect = money.effect(self.history, track.version, periods, track.closed, before, after)
        case = {"method": proposal.method, "shift": proposal.shift, "money": effect}
        summary = f"{finding.summary} {effect['summary']}" if effect else finding.summary
        return replace(
            finding, summary=summary, details={**proposal.details, **case, **finding.details}
        )

    def _free(self, track: Track) -> bool:
        return not (self.dossier.paused or track.feed.holds_repairs)
