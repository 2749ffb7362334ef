"""All that is remembered about one model version, and the changes that the monitor makes to it."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.codec import decode, encode
from calwatch.engine.drift.detector import Detector
from calwatch.engine.drift.directions import Spread, Term
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.level import Level
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.shocks import Contrasts
from calwatch.engine.drift.trial import Proposal, Rival, Score, Trial
from calwatch.engine.findings import Finding
from calwatch.engine.sums import Segment

SCHEMA = 1

_RIVALS = 4


@dataclass(frozen=True, eq=False)
class Watch:
    calibrator: Calibrator
    """The one in force."""
    origin: Calibrator
    """The latest that a person chose. Every repair is built on it."""
    proposal: Proposal | None = None
    asked: Calibrator | None = None
    """The rollback that the latest decision asked for."""
    changed: int | None = None
    """The last period before the calibrator came into force."""
    churn: float = 0.0
    """Recent changes of calibrator; each counts for less as it ages."""
    seen: tuple[int, ...] = ()
    volume: float = 0.0
    """The rows that a period has lately had."""
    exposure: float = 0.0
    """The log loss of about the last year."""
    saved: float = 0.0
    """The log loss that repairs have saved since the origin was last in force."""

    level: Level = field(default_factory=Level.unknown)
    level_of: Calibrator | None = None
    """The calibrator that `level` describes, if that is no longer the one in force."""
    contrasts: Contrasts = field(default_factory=Contrasts)
    spread: Spread = field(default_factory=Spread)

    detector: Detector = field(default_factory=Detector)
    deferrals: int = 0
    incidents: tuple[Incident, ...] = ()
    known: tuple[Term, ...] = ()
    """Errors that have been reported. The detector looks for what they do not explain."""

    trial: Trial | None = None
    rivals: tuple[Rival, ...] = ()
    """Oldest first."""

    @property
    def champion(self) -> Calibrator:
        return self.proposal.calibrator if self.proposal else self.calibrator

    def withdrawn(self) -> "Watch":
        """Without its proposal. The records made against that go with it."""
        if self.proposal is None:
            return self
        rivals = tuple(Rival(r.calibrator) for r in self.rivals if r.calibrator != self.calibrator)
        trial = self.trial and replace(self.trial, score=Score())
        return replace(self, proposal=None, rivals=rivals, trial=trial)

    def confined(self, columns: Set[str]) -> "Watch":
        """Without the contenders that differ by any other column."""
        watch = self if self.champion.offsets.keys() <= columns else self.withdrawn()
        rivals = tuple(r for r in watch.rivals if r.calibrator.offsets.keys() <= columns)
        return replace(watch, rivals=rivals)

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **encode(self)}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Watch":
        content = dict(document)
        if (schema := content.pop("schema", None)) != SCHEMA:
            raise ValueError(f"the drift state has schema {schema!r}; this release reads {SCHEMA}")
        watch: Watch = decode(cls, content)
        return watch

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Watch) and self.to_dict() == other.to_dict()


@dataclass(frozen=True)
class Decision:
    watch: Watch
    findings: tuple[Finding, ...] = ()
    rollback: Calibrator | None = None


@dataclass(frozen=True)
class Standing:
    evidence: float
    """1 is the alarm level. While an incident is open, it is at least that."""
    by_segment: Mapping[Segment, float]
    shock_sd: float


def start(calibrator: Calibrator) -> Watch:
    return Watch(calibrator, origin=calibrator)


def promote(watch: Watch, period: int) -> Watch:
    """Put the proposal in force from the period after this one."""
    if watch.proposal is None:
        raise ValueError("there is no proposal to promote")
    return _repaired(watch, watch.proposal.calibrator, period)


def adopt(watch: Watch, calibrator: Calibrator, period: int) -> Watch:
    """Put in force the rollback that was asked for, or a person's choice.

    Only a new alarm leads away from a person's choice, and never back to what it replaced.
    """
    if calibrator == watch.asked:
        return _repaired(watch, calibrator, period)
    return replace(
        _changed(watch, calibrator, period), origin=calibrator, trial=None, rivals=(), saved=0.0
    )


def inherit(watch: Watch, incident: Incident, period: int) -> Watch:
    """Take over an incident that was open when the calibrator changed, after this period."""
    kept = replace(incident, opened=period, onset=period, healing=0.0)
    return replace(watch, incidents=(*watch.incidents, kept), changed=period)


def standing(watch: Watch, policy: Policy) -> Standing:
    wealth: dict[Segment, float] = {(): 0.0}
    for bets in watch.detector.bets.values():
        wealth[bets.segment] = wealth.get(bets.segment, 0.0) + float(bets.wealth.sum())

    def scaled(amount: float) -> float:
        return math.log1p(amount) / math.log1p(math.exp(policy.alarm_level))

    by_segment = {segment: scaled(amount) for segment, amount in wealth.items()}
    for incident in watch.incidents:
        by_segment[incident.segment] = max(by_segment.get(incident.segment, 0.0), 1.0)
    overall = max(scaled(watch.detector.wealth), *by_segment.values())
    return Standing(overall, by_segment, watch.level.shock(policy.periods_per_year)[0])


def _repaired(watch: Watch, calibrator: Calibrator, period: int) -> Watch:
    changed = replace(_changed(watch, calibrator, period), churn=watch.churn + 1.0)
    if calibrator == watch.origin and (watch.saved < 0.0 or watch.level.moving < 0.7):
        return replace(changed, trial=None, rivals=())  # It takes a new alarm to leave again.
    earlier = [rival.calibrator for rival in watch.rivals if rival.calibrator != watch.calibrator]
    kept = [*earlier, watch.calibrator][-_RIVALS:]
    kept = kept if watch.origin in kept else [watch.origin, *kept[1:]]
    rivals = tuple(Rival(each) for each in kept if each != calibrator)
    return replace(changed, trial=watch.trial and watch.trial.won(), rivals=rivals)


def _changed(watch: Watch, calibrator: Calibrator, period: int) -> Watch:
    lasting = {incident.segment for incident in watch.incidents if not incident.repairable}
    return replace(
        watch,
        calibrator=calibrator,
        proposal=None,
        asked=None,
        saved=0.0 if calibrator == watch.origin else watch.saved,
        changed=period,
        level_of=watch.level_of or watch.calibrator,
        detector=Detector(),
        deferrals=0,
        incidents=tuple(replace(incident, healing=0.0) for incident in watch.incidents),
        known=tuple(term for term in watch.known if term.direction.segment in lasting),
    )
