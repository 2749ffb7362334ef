"""Bringing a proposal and the open incidents up to date, before anyone has seen them."""

from calwatch.engine.drift import limits, wording
from calwatch.engine.drift.decide import period_of, trusted
from calwatch.engine.drift.diagnosis import regression_on
from calwatch.engine.drift.directions import pooled_directions
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.measurement import Sample
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.regression import Estimate
from calwatch.engine.drift.repair import refreshed
from calwatch.engine.drift.watch import Decision, Watch
from calwatch.engine.drift.window import Evidence
from calwatch.engine.findings import Finding


def update(watch: Watch, evidence: Evidence, policy: Policy) -> Decision:
    """Refit a waiting proposal, and restate open incidents with the size that they have now.

    An incident that the latest rows cannot restate has no finding. No evidence is counted twice.
    """
    latest = next((period for period in reversed(watch.seen) if len(evidence(period))), None)
    if latest is None:
        return Decision(watch)
    now = trusted(watch, period_of(watch, latest, evidence, policy))
    if not len(now.sums):
        return Decision(watch)
    findings = (_restated(incident, watch, now) for incident in watch.incidents)
    return Decision(refreshed(watch, now), tuple(filter(None, findings)))


def _restated(incident: Incident, watch: Watch, now: Period) -> Finding | None:
    if incident.kind == "inverted" or (
        watch.changed is not None and watch.changed >= incident.opened
    ):
        return None
    if incident.kind == "limit":
        reading = limits.worst(now, watch.calibrator, watch.changed)
        return wording.breach(incident, reading) if reading and reading.share > 1.0 else None

    # Look twice as far back for as long as that agrees with every shorter look (Lepski's method).
    periods = now.since(incident.onset)
    pooled = pooled_directions(watch.spread, now.policy)
    looks: list[tuple[tuple[Estimate, ...], Sample]] = []
    for power in range(1, max(len(periods).bit_length(), 1) + 1):
        latest = periods[-(2**power) :]
        sample = Sample.of(now, latest, watch.calibrator)
        if any(
            abs(sample.measure(shorter.direction).size - shorter.size) > 1.5 * shorter.error
            for (shorter, *_), _ in looks
        ):
            break
        if incident.segment:
            terms = [sample.measure(incident.fault[0].direction)]
        else:
            found = regression_on(now, latest, watch.calibrator, pooled).explain().terms
            terms = [term for term in found if not term.direction.segment]
        if errors := sample.errors(terms):
            looks.append((errors, sample))
    return wording.drift(incident, *looks[-1]) if looks else None
