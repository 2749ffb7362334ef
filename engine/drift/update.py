"""Bringing a proposal and the open incidents up to date, before anyone has seen them."""

from calwatch.engine.drift import limits
from calwatch.engine.drift.decide import due_period, trusted
from calwatch.engine.drift.diagnosis import regression_on
from calwatch.engine.drift.directions import pooled_directions
from calwatch.engine.drift.findings import Alarm, Decision
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.measurement import Sample
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.regression import Estimate
from calwatch.engine.drift.repair import refreshed
from calwatch.engine.drift.state import DriftState
from calwatch.engine.drift.window import Evidence

_AGREES = 1.5  # Standard errors within which a longer look must bear out a shorter one.


def update(state: DriftState, evidence: Evidence, policy: Policy) -> Decision:
    """Refit a waiting proposal, and restate open incidents with the size that they have now.

    An incident that the latest rows cannot restate has no finding. No evidence is counted twice.
    """
    latest = next((period for period in reversed(state.seen) if len(evidence(period))), None)
    if latest is None:
        return Decision(state)
    now = trusted(state, due_period(state, latest, evidence, policy))
    if not len(now.sums):
        return Decision(state)
    alarms = (_restated(incident, state, now) for incident in state.incidents)
    return Decision(refreshed(state, now), tuple(filter(None, alarms)))


def _restated(incident: Incident, state: DriftState, now: DuePeriod) -> Alarm | None:
    if incident.kind == "inverted" or incident.acted_on(state.changed):
        return None
    if incident.kind == "limit":
        reading = limits.breach(now, state.calibrator, state.changed)
        return Alarm(incident, reading) if reading else None

    # Look twice as far back for as long as that agrees with every shorter look (Lepski's method).
    periods, directions = now.since(incident.onset), pooled_directions(state.spread, now.policy)
    shorter: list[Estimate] = []
    alarm = None
    for power in range(1, len(periods).bit_length() + 1):
        latest = periods[-(2**power) :]
        sample = Sample.of(now, latest, state.calibrator)
        longer = ((sample.measure(e.direction, sample.population), e) for e in shorter)
        if any(abs(each.size - e.size) > _AGREES * e.error for each, e in longer):
            break
        if incident.segment:
            terms = [sample.measure(incident.fault[0].direction, sample.pooled.sums)]
        else:
            found = regression_on(now, latest, state.calibrator, directions).explain().terms
            terms = [term for term in found if not term.direction.segment]
        if (measured := sample.measurement(incident.segment, terms)).errors:
            shorter.append(measured.errors[0])
            alarm = Alarm(incident, measured)
    return alarm
