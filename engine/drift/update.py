"""Bringing a proposal and the open incidents up to date, before anyone has seen them."""

from calwatch.engine.drift import limits, wording
from calwatch.engine.drift.decide import period_of, trusted
from calwatch.engine.drift.diagnosis import Cause, watched_columns
from calwatch.engine.drift.directions import Basis, pooled_directions
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.period import Period, Window
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.regression import Estimate, Regression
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
    looks: list[tuple[Window, list[Estimate]]] = []
    for power in range(1, max(len(periods).bit_length(), 1) + 1):
        window = now.window(periods[-(2**power) :], watched_columns(now))
        if window is None or not (terms := _measure(incident, watch, now, window)):
            continue
        if any(
            abs(terms[0].size - shorter[0].size) > 1.5 * shorter[0].error for _, shorter in looks
        ):
            break
        looks.append((window, terms))
    if not looks:
        return None
    window, terms = looks[-1]
    log_odds = watch.calibrator.log_odds(window.sums.logit, window.sums.columns)
    return wording.drift(incident, Cause(incident.segment, tuple(terms)), window.sums, log_odds)


def _measure(incident: Incident, watch: Watch, now: Period, window: Window) -> list[Estimate]:
    """The incident's own direction first; nothing if the window has no rows in it."""
    sums = window.sums
    log_odds = watch.calibrator.log_odds(sums.logit, sums.columns)
    pooled = pooled_directions(watch.spread, now.policy)
    basis = Basis.over(sums, log_odds, pooled, now.policy.watched)
    key = incident.fault[0].direction.key
    given = [i for i, direction in enumerate(basis.directions) if direction.key == key]
    if not given:
        return []
    terms = Regression(sums, log_odds, basis, now.shocks, window.worth).explain(given).terms
    return [term for term in terms if term.direction.segment == incident.segment]
