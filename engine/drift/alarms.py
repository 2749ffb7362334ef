"""Opening and closing incidents."""

import math
from dataclasses import replace

from calwatch.engine.drift import limits
from calwatch.engine.drift.challenger import RepairRequest
from calwatch.engine.drift.detector import Detector
from calwatch.engine.drift.diagnosis import Diagnosis, diagnose, find_onset
from calwatch.engine.drift.directions import Basis, Term
from calwatch.engine.drift.findings import Alarm, Decision, LeftAlone, Resolution
from calwatch.engine.drift.incidents import RECOVERED, Incident, repairable
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.state import DriftState
from calwatch.engine.periods import PeriodNumber

_NEAR_ALARM = 0.05  # Of an alarm's wealth. With more, an incident that closed would soon reopen.
_LONGEST_WAIT = 6  # Periods for which an alarm is held while its cause is unclear.

_Answer = tuple[Decision, RepairRequest | None]


def resolve(state: DriftState, whole: DuePeriod, now: DuePeriod) -> Decision:
    """`now` lacks the rows whose scores look inverted: they bear only on their own incident."""
    followed = []
    for incident in state.incidents:
        rows = whole if incident.kind == "inverted" else now
        if len(rows.sums):
            incident = incident.followed(rows, state.calibrator, state.changed, state.known)
        followed.append(incident.under(whole))
    ended = [
        incident
        for incident in followed
        if not incident.watched(now.policy)
        or (incident.recovery >= RECOVERED and not _would_reopen(incident, state, now))
    ]
    left = tuple(incident for incident in followed if incident not in ended)
    state = replace(state, incidents=left)
    if not ended:
        return Decision(state)
    gone = {incident.segment for incident in ended}
    known = tuple(term for term in state.known if left and term.direction.segment not in gone)
    if known != state.known:
        state = replace(state, known=known, detector=Detector(), deferrals=0)
    if any(incident.kind == "inverted" for incident in ended):
        state = replace(state, seen=(now.number,))  # No fit may look back on those rows.
    if not any(incident.repairable for incident in left):
        refinement = state.trial.won() if state.trial and state.previous else None
        state = replace(state, proposal=None, trial=refinement)
    return Decision(state, tuple(Resolution(each, each.watched(now.policy)) for each in ended))


def _would_reopen(incident: Incident, state: DriftState, now: DuePeriod) -> bool:
    if incident.kind != "drift":
        return False
    if not incident.segment and limits.breach(now, state.calibrator, state.changed):
        return True
    near = _NEAR_ALARM * math.exp(now.policy.alarm_level)
    return not state.known and state.detector.wealth > near


def answer_alarm(state: DriftState, now: DuePeriod, basis: Basis) -> _Answer:
    """Open an incident for each new cause, and have the detector look beyond the known ones."""
    if not state.detector.alarmed(now.policy):
        return Decision(state), None
    leader, since = state.detector.leader(basis)
    onset = find_onset(now, state.calibrator, state.known, leader, since)
    diagnosis = diagnose(now, state.calibrator, state.incidents, basis.pooled, leader, onset)
    if diagnosis.unclear and state.deferrals < _LONGEST_WAIT:
        return Decision(replace(state, deferrals=state.deferrals + 1)), None
    alarms = _alarms(diagnosis, now, onset)
    opened = [alarm.incident for alarm in alarms]
    incidents = (*state.incidents, *opened)
    known = diagnosis.known if incidents else ()
    state = replace(state, incidents=incidents, known=known, detector=Detector(), deferrals=0)
    new = any(incident.repairable for incident in opened)
    left = [LeftAlone(i) for i in opened if i.kind == "drift" and now.policy.repair and not new]
    wanted = any(incident.repairable for incident in incidents)
    request = RepairRequest(onset, diagnosis.families, new) if wanted else None
    return Decision(state, (*alarms, *left)), request


def _alarms(diagnosis: Diagnosis, now: DuePeriod, onset: PeriodNumber) -> list[Alarm]:
    sample, alarms = diagnosis.sample, []
    if (segment := diagnosis.inverted) is not None:
        incident = Incident("inverted", "scores_inverted", segment, now.number, onset, (), False)
        return [Alarm(incident, sample.measurement(segment, ()))]
    for segment, terms in diagnosis.causes.items():
        measured = sample.measurement(segment, terms)
        cause = measured.errors[0].direction.kind
        fault = tuple(Term(term.direction, term.size) for term in terms)
        may = repairable(segment, sample.population, now.policy)
        incident = Incident("drift", cause, segment, now.number, onset, fault, may)
        alarms.append(Alarm(incident, measured))
    return alarms


def neglected(state: DriftState) -> RepairRequest | None:
    """For an incident that was reported while its repair was not allowed."""
    explained = {term.direction.segment for term in state.known}
    for incident in state.incidents if state.trial is None else ():
        untouched = not incident.acted_on(state.changed)
        if incident.repairable and (untouched or incident.segment in explained):
            families = frozenset(term.direction.family for term in incident.fault)
            return RepairRequest(incident.onset, families or RepairRequest.families)
    return None


def check_limits(state: DriftState, now: DuePeriod) -> _Answer:
    covered = any(not incident.segment for incident in state.incidents)
    if covered or not (reading := limits.breach(now, state.calibrator, state.changed)):
        return Decision(state), None
    incident = Incident("limit", f"{reading.name}_limit", (), now.number, reading.first_period)
    state = replace(state, incidents=(*state.incidents, incident))
    return Decision(state, (Alarm(incident, reading),)), RepairRequest(incident.onset)
