"""Opening and closing incidents."""

import math
from dataclasses import dataclass, replace

from calwatch.engine.drift import limits, wording
from calwatch.engine.drift.challenge import Charge
from calwatch.engine.drift.detector import Detector
from calwatch.engine.drift.diagnosis import Diagnosis, diagnose, find_onset, repairable
from calwatch.engine.drift.directions import Basis, Term
from calwatch.engine.drift.incidents import HEALED, Incident
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.watch import Watch
from calwatch.engine.findings import Finding


@dataclass(frozen=True)
class News:
    watch: Watch
    findings: tuple[Finding, ...] = ()
    charge: Charge | None = None


def resolve_healed(watch: Watch, whole: Period, now: Period) -> News:
    """`now` lacks the rows whose scores look inverted: they bear only on their own incident."""
    followed = []
    for incident in watch.incidents:
        rows = whole if incident.kind == "inverted" else now
        if len(rows.sums):
            incident = incident.followed(rows, watch.calibrator, watch.changed, watch.known)
        followed.append(incident.under(whole))
    ended = [
        incident
        for incident in followed
        if not incident.watched(now.policy)
        or (incident.healing >= HEALED and not _would_reopen(incident, watch, now))
    ]
    left = tuple(incident for incident in followed if incident not in ended)
    watch = replace(watch, incidents=left)
    if not ended:
        return News(watch)
    gone = {incident.segment for incident in ended}
    known = tuple(term for term in watch.known if left and term.direction.segment not in gone)
    if known != watch.known:
        watch = replace(watch, known=known, detector=Detector(), deferrals=0)
    if any(incident.kind == "inverted" for incident in ended):
        watch = replace(watch, seen=(now.number,))  # No fit may look back on those rows.
    if not any(incident.repairable for incident in left):
        watch = watch.withdrawn()
        watch = replace(watch, trial=watch.trial.won() if watch.trial and watch.rivals else None)
    return News(watch, tuple(incident.resolution(now.policy) for incident in ended))


def _would_reopen(incident: Incident, watch: Watch, now: Period) -> bool:
    if incident.kind != "drift":
        return False
    reading = limits.worst(now, watch.calibrator, watch.changed)
    if reading and reading.share > 1.0 and not incident.segment:
        return True
    return not watch.known and watch.detector.wealth > 0.05 * math.exp(now.policy.alarm_level)


def answer_alarm(watch: Watch, now: Period, basis: Basis) -> News:
    """Open an incident for each new cause, and have the detector look beyond the known ones."""
    if not watch.detector.alarmed(now.policy):
        return News(watch)
    leader, since = watch.detector.leader(basis)
    onset = find_onset(now, watch.calibrator, watch.known, leader, since)
    diagnosis = diagnose(now, watch.calibrator, watch.incidents, basis.pooled, leader, onset)
    if watch.deferrals < diagnosis.worth_waiting:
        return News(replace(watch, deferrals=watch.deferrals + 1))
    opened, findings = _open(diagnosis, now, onset)
    incidents = (*watch.incidents, *opened)
    known = diagnosis.known if incidents and diagnosis.inverted is None else ()
    watch = replace(watch, incidents=incidents, known=known, detector=Detector(), deferrals=0)
    if not any(incident.repairable for incident in incidents):
        return News(watch, findings)
    new = any(incident.repairable for incident in opened)
    return News(watch, findings, Charge(onset, diagnosis.accused, new))


def _open(
    diagnosis: Diagnosis, now: Period, onset: int
) -> tuple[list[Incident], tuple[Finding, ...]]:
    if diagnosis.inverted is not None:
        incident = Incident(
            "inverted", "scores_inverted", diagnosis.inverted, now.number, onset, repairable=False
        )
        return [incident], (wording.inverted(incident, diagnosis.sample),)
    opened, findings = [], []
    for cause in diagnosis.causes:
        errors = diagnosis.sample.errors(cause.terms)
        incident = Incident(
            "drift",
            errors[0].direction.kind,
            cause.segment,
            now.number,
            onset,
            tuple(Term(term.direction, term.size) for term in cause.terms),
            repairable(cause.segment, diagnosis.sample.window.sums, now),
        )
        opened.append(incident)
        findings.append(wording.drift(incident, errors, diagnosis.sample))
    if now.policy.repair and not any(incident.repairable for incident in opened):
        findings += map(wording.unrepairable, opened)
    return opened, tuple(findings)


def neglected(watch: Watch) -> Charge | None:
    """An incident that was reported while its repair was not allowed."""
    explained = {term.direction.segment for term in watch.known}
    for incident in watch.incidents if watch.trial is None else ():
        untouched = watch.changed is None or watch.changed < incident.opened
        if incident.repairable and (untouched or incident.segment in explained):
            families = frozenset(term.direction.family for term in incident.fault)
            return Charge(incident.onset, families or frozenset({"base_rate", "shape"}), new=True)
    return None


def check_limits(watch: Watch, now: Period) -> News:
    if any(not incident.segment for incident in watch.incidents):
        return News(watch)
    reading = limits.worst(now, watch.calibrator, watch.changed)
    if reading is None or reading.share <= 1.0:
        return News(watch)
    incident = Incident("limit", f"{reading.name}_limit", (), now.number, reading.first_period)
    return News(
        replace(watch, incidents=(*watch.incidents, incident)),
        (wording.breach(incident, reading),),
        Charge(incident.onset, frozenset({"base_rate", "shape"}), new=True),
    )
