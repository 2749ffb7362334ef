"""What happens at the end of a period. The daemon and a replay both come through `close`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice, takewhile

from calwatch.core.times import DAY, instant
from calwatch.decisions import labels, money, versions
from calwatch.decisions.dossier import Dossier, Occasion
from calwatch.decisions.policy import needs_approval, policy_of
from calwatch.decisions.track import Track
from calwatch.decisions.wording import drift as words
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

    @property
    def month(self) -> int:
        """The number of periods that count as recent."""
        fewest, most = _RECENT_PERIODS
        return min(max(_RECENT // self.dossier.model.period.length, fewest), most)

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
        self._note_versions(period, when, repair)
        for track in [t for t in self.dossier.tracks.values() if t.closed < period]:
            self._close(track, period, when, repair)

    def update(self, track: Track) -> list[Finding]:
        """Refit a challenger that has been held back, and restate each drift at its size now."""
        decision = drift.update(track.watch, self.evidence(track), self.policy)
        track.watch = decision.state
        return [self._backdated(words.finding(each), track) for each in decision.findings]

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
        promoted = Finding("promoted", proposal.challenger.method, words.won(proposal))
        why = self._with_case(promoted, track, proposal)
        origin: Origin = "approval" if approved else "repair"
        self.dossier.install(track.version, proposal.calibrator, origin, why, when)
        track.watch = track.watch.repaired(proposal.calibrator, track.judged)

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
        first = track.evidence_to - self.month + 1
        if track.changed is not None:
            first = min(
                max(first, self.dossier.model.period.containing(track.changed)), track.evidence_to
            )
        periods = self.history.periods("due", first, track.evidence_to)
        return [period for period in periods if not track.feed.distrusts(period)]

    def _close(self, track: Track, period: int, when: Occasion, repair: bool) -> None:
        track.closed = period
        if self._retired(track):
            summary = "This model version is no longer in use."
            self.dossier.close_incidents(track.version, "version_retired", summary, when.time)
            return
        for due in self._ready(track, period, when):
            self._decide(track, due, when, repair)
        if repair:
            self.dispose(track, when)

    def _note_versions(self, period: int, when: Occasion, repair: bool) -> None:
        """Look back too, as predictions may be delivered after their period has closed."""
        dossier, history = self.dossier, self.history
        scored = history.periods("scores", last=period)
        new = []
        for version in (v for v in history.rows("due", period) if v not in dossier.tracks):
            # Its predictions were delivered so late that the first sign of them is as due rows.
            own = (each for each in reversed(scored) if version in history.rows("scores", each))
            new += [self._welcome(version, last, when) for last in islice(own, 1)]
        for each in scored[-versions.LOOK_BACK :]:
            for version in history.rows("scores", each):
                if version not in dossier.tracks:
                    new.append(self._welcome(version, each, when))
                dossier.tracks[version].last = max(dossier.tracks[version].last, each)
        if dossier.tracks:
            self._note_version_in_service(period, when)
        for track in new:
            for missed in range(track.first, period):
                self._close(track, missed, when, repair)

    def _note_version_in_service(self, period: int, when: Occasion) -> None:
        dossier, before = self.dossier, self.dossier.current
        dossier.in_service = versions.in_service(
            self.history, dossier.tracks, before.version if before else None, period
        )
        after = dossier.current
        if not (before and after) or after is before:
            return
        chosen = after.version == dossier.model.champion
        if chosen or versions.ran_beside(after, before):
            summary = (
                f"Model version {after.version!r} has replaced {before.version!r} as the one in"
                " service, so its calibrator is the one that is published."
            )
            finding = Finding("version_changed", "champion" if chosen else "traffic", summary)
            dossier.tell(after.version, finding, when.time)

    def _welcome(self, version: str, last: int, when: Occasion) -> Track:
        """Start watching a version. It never takes over another version's calibrator."""
        dossier, history = self.dossier, self.history
        earlier = reversed(history.periods("scores", last=last))
        *_, first = takewhile(lambda period: version in history.rows("scores", period), earlier)
        is_first = not dossier.tracks
        own = dossier.in_force(version)
        # A calibrator that was given before any version was known is meant for the first.
        given = [e.calibrator for e in dossier.history_of("") if is_first and not e.automatic]
        calibrator = own or (given[-1] if given else Calibrator())
        if own is None:
            dossier.begin(version, calibrator, when.effective)
        track = Track(
            version, drift.DriftState.start(calibrator), first, last, first - 1, first - 1
        )
        dossier.tracks[version] = track
        if own is None and not is_first:
            summary = (
                f"Model version {version!r} has appeared with no calibrator of its own, so its"
                " scores are used as they are."
            )
            dossier.tell(version, Finding("data_quality", "new_version", summary), when.time)
        return track

    def _retired(self, track: Track) -> bool:
        model, period = self.dossier.model, track.closed
        last_due = model.period.containing(model.period.end(track.last) + model.maturity.plus)
        return (
            track is not self.dossier.current
            and period > max(last_due, track.evidence_to or last_due) + _RETIREMENT
            and track.version not in self.history.rows("due", period)
        )

    def _ready(self, track: Track, period: int, when: Occasion) -> list[int]:
        """Review the labels, and give the due periods that can now be judged."""
        entries = self.dossier.history_of(track.version)
        model = self.dossier.model
        live = self.live and when.effective - when.time < 2 * model.period.length + model.patience
        latest = track.last if track is self.dossier.current else None
        review = labels.review(
            track.feed, self.history, track.version, period, entries, latest, live=live
        )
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
        track.watch, track.evidence_to = decision.state, due
        for finding in map(words.finding, decision.findings):
            self.dossier.tell(track.version, self._backdated(finding, track), when.time, due)
        if (back := decision.rollback) and repair and self._free(track):
            why = words.rolled_back(back)
            self.dossier.install(track.version, back.calibrator, "rollback", why, when)
            track.watch = track.watch.repaired(back.calibrator, due)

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
        case = {**words.case(proposal), "money": effect}
        summary = f"{finding.summary} {effect['summary']}" if effect else finding.summary
        return replace(finding, summary=summary, details={**case, **finding.details})

    def _free(self, track: Track) -> bool:
        return not (self.dossier.paused or track.feed.holds_repairs)
