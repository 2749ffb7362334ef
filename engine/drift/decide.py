"""The decision that is taken once for each period."""

from dataclasses import replace

from calwatch.engine.drift import limits, wording
from calwatch.engine.drift.detector import Detector, log_ratios
from calwatch.engine.drift.diagnosis import Diagnosis, diagnose, find_onset, repairable
from calwatch.engine.drift.directions import Basis, Term, moved, pooled_directions
from calwatch.engine.drift.incidents import HEALED, Incident, without_inverted
from calwatch.engine.drift.likelihood import mean, residuals
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.repair import open_trial, run_trial
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.drift.watch import Decision, Watch
from calwatch.engine.drift.window import MEMORY, Evidence
from calwatch.engine.findings import Finding

_MOST_DEFERRALS = 3
_CHURN_HALF_LIFE = 0.5  # Years.


def decide(watch: Watch, period: int, evidence: Evidence, policy: Policy) -> Decision:
    """Take in one more period. Periods must come in rising order, but may skip."""
    if not len(evidence(period)):
        return Decision(watch)
    watch = _advance(watch, period, evidence, policy)
    # Shocks are those learnt before this period, as the detector's bets must be placed before it.
    shocks = Shocks(watch.level.shock(policy.periods_per_year)[1], watch.contrasts.variances())
    now = Period(period, evidence, watch.seen, shocks, policy)
    findings: list[Finding] = []

    watch = _follow_incidents(watch, now, findings)
    if any(incident.kind == "inverted" for incident in watch.incidents):
        incidents = watch.incidents
        now = replace(now, evidence=lambda p: without_inverted(evidence(p), incidents))
        if not len(now.sums):
            return Decision(watch, tuple(findings))

    level_before = watch.level
    watch, basis = _observe(watch, now)
    watch, onset = _answer_alarm(watch, now, basis, findings)
    if onset is None:
        watch, onset = _check_limits(watch, now, findings)

    if not _may_repair(watch, policy):
        return Decision(replace(watch.withdrawn(), trial=None), tuple(findings))
    if onset is not None:
        watch = open_trial(watch, now, onset, level_before)
    if watch.trial is None:
        return Decision(watch, tuple(findings))
    decision = run_trial(watch, now)
    return replace(decision, findings=(*findings, *decision.findings))


def _advance(watch: Watch, period: int, evidence: Evidence, policy: Policy) -> Watch:
    level = watch.level
    if watch.level_of is not None:
        sums = evidence(period)
        new, old = (
            c.log_odds(sums.logit, sums.columns) for c in (watch.calibrator, watch.level_of)
        )
        level = level.less(mean(new - old, residuals(sums, (new + old) / 2.0)[1]))
    years = (period - watch.seen[-1]) / policy.periods_per_year if watch.seen else 0.0
    return replace(
        watch,
        seen=(*watch.seen, period)[-MEMORY:],
        churn=watch.churn * 0.5 ** (years / _CHURN_HALF_LIFE),
        level=level,
        level_of=None,
        asked=None,
    )


def _follow_incidents(watch: Watch, now: Period, findings: list[Finding]) -> Watch:
    if not watch.incidents:
        return watch
    followed = [each.followed(now, watch.calibrator, watch.changed) for each in watch.incidents]
    ended = [
        each for each in followed if each.healing >= HEALED and not _relapsing(each, watch, now)
    ]
    left = tuple(incident for incident in followed if incident not in ended)
    if not ended:
        return replace(watch, incidents=left)
    findings += [incident.resolution() for incident in ended]
    gone = {incident.segment for incident in ended}
    known = tuple(term for term in watch.known if left and term.direction.segment not in gone)
    if known != watch.known:
        watch = replace(watch, known=known, detector=Detector(), deferrals=0)
    if any(incident.kind == "inverted" for incident in ended):
        watch = replace(watch, seen=(now.number,))
    if not any(incident.repairable for incident in left):
        watch = watch.withdrawn()
        trial = watch.trial and replace(watch.trial, patience=None, refining=True)
        watch = replace(watch, trial=trial if watch.rivals else None)
    return replace(watch, incidents=left)


def _relapsing(incident: Incident, watch: Watch, now: Period) -> bool:
    """Whether an incident that ended now would soon open again."""
    if incident.kind != "drift":
        return False
    reading = limits.worst(now, watch.calibrator, watch.changed)
    if reading and reading.share > 1.0 and not incident.segment:
        return True
    return (
        not watch.known
        and watch.detector.wealth > 0.05 * now.policy.periods_per_year / now.policy.false_alarms
    )


def _observe(watch: Watch, now: Period) -> tuple[Watch, Basis]:
    sums, per_year = now.sums, now.policy.periods_per_year
    log_odds = watch.calibrator.log_odds(sums.logit, sums.columns)
    spread = watch.spread.including(log_odds, residuals(sums, log_odds)[1])
    basis = Basis.over(sums, log_odds, pooled_directions(spread, now.policy), now.policy.watched)
    ratios = log_ratios(sums, moved(sums, log_odds, watch.known), basis, now.shocks, now.policy)
    watch = replace(
        watch,
        spread=spread,
        detector=watch.detector.observe(now.number, basis, ratios),
        level=watch.level.observe(now.number, sums, log_odds, per_year),
        contrasts=watch.contrasts.observe(sums, log_odds, basis, per_year),
    )
    return watch, basis


def _answer_alarm(
    watch: Watch, now: Period, basis: Basis, findings: list[Finding]
) -> tuple[Watch, int | None]:
    """Open an incident for each new cause. Also returns the onset, if there was an alarm."""
    if not watch.detector.alarmed(now.policy):
        return watch, None
    leader, since = watch.detector.leader(basis)
    onset = find_onset(now, watch.calibrator, watch.known, leader, since)
    pooled = basis.directions[: len(basis.dense)]
    diagnosis = diagnose(now, watch.calibrator, watch.incidents, pooled, leader, onset)
    if diagnosis.doubtful and watch.deferrals < _MOST_DEFERRALS:
        return replace(watch, deferrals=watch.deferrals + 1), None
    opened = _open_incidents(diagnosis, now, onset, findings)
    incidents = (*watch.incidents, *opened)
    known = diagnosis.known if incidents and diagnosis.inverted is None else ()
    watch = replace(watch, incidents=incidents, known=known, detector=Detector(), deferrals=0)
    return watch, onset if any(incident.repairable for incident in incidents) else None


def _open_incidents(
    diagnosis: Diagnosis, now: Period, onset: int, findings: list[Finding]
) -> list[Incident]:
    if diagnosis.inverted is not None:
        incident = Incident(
            "inverted", "scores_inverted", diagnosis.inverted, now.number, onset, repairable=False
        )
        findings.append(wording.inverted(incident, diagnosis))
        return [incident]
    opened = []
    for cause in diagnosis.causes:
        incident = Incident(
            "drift",
            cause.terms[0].direction.kind,
            cause.segment,
            now.number,
            onset,
            tuple(Term(term.direction, term.size) for term in cause.terms),
            repairable(cause.segment, diagnosis.window.sums, now),
        )
        opened.append(incident)
        findings.append(wording.drift(incident, cause, diagnosis))
        if now.policy.repair and not incident.repairable:
            findings.append(wording.unrepairable(incident))
    return opened


def _check_limits(watch: Watch, now: Period, findings: list[Finding]) -> tuple[Watch, int | None]:
    if any(not incident.segment for incident in watch.incidents):
        return watch, None
    reading = limits.worst(now, watch.calibrator, watch.changed)
    if reading is None or reading.share <= 1.0:
        return watch, None
    incident = Incident("limit", f"{reading.name}_limit", (), now.number, reading.first_period)
    findings.append(wording.breach(incident, reading))
    return replace(watch, incidents=(*watch.incidents, incident)), incident.onset


def _may_repair(watch: Watch, policy: Policy) -> bool:
    if not policy.repair or any(incident.kind == "inverted" for incident in watch.incidents):
        return False
    return not watch.incidents or any(incident.repairable for incident in watch.incidents)
