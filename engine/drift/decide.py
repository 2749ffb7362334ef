"""The decision that is taken once for each period."""

import math
from dataclasses import replace
from functools import cache

from calwatch.engine.drift.alarms import answer_alarm, check_limits, neglected, resolve_healed
from calwatch.engine.drift.challenge import open_trial
from calwatch.engine.drift.detector import log_ratios
from calwatch.engine.drift.directions import Basis, families, moved, pooled_directions
from calwatch.engine.drift.incidents import without_inverted
from calwatch.engine.drift.likelihood import losses, mean, residuals
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.repair import run_trial
from calwatch.engine.drift.watch import Decision, Watch
from calwatch.engine.drift.window import MEMORY, Evidence
from calwatch.engine.sums import Sums

_CHURN_HALF_LIFE = 0.5  # Years.


def decide(watch: Watch, period: int, evidence: Evidence, policy: Policy) -> Decision:
    """Take in one more period. Periods must come in rising order, but may skip."""
    if not len(evidence(period)):
        return Decision(watch)
    watch = _advance(watch, period, evidence(period), policy)
    # These shocks were learnt before the period, as a bet must be placed before its outcome.
    now = period_of(watch, period, evidence, policy)

    healed = resolve_healed(watch, now, trusted(watch, now))
    watch, now = healed.watch, trusted(healed.watch, now)
    if not len(now.sums):
        return Decision(watch, healed.findings)

    watch, basis = _observe(watch, now)
    alarm = answer_alarm(watch, now, basis)
    breach = check_limits(alarm.watch, now)
    watch, findings = breach.watch, healed.findings + alarm.findings + breach.findings

    if not _may_repair(watch, policy):
        return Decision(replace(watch.withdrawn(), trial=None), findings)
    if charge := alarm.charge or breach.charge or neglected(watch):
        watch = open_trial(watch, now, charge, healed.watch.level)
    if watch.trial is None:
        return Decision(watch, findings)
    decision = run_trial(watch, watch.trial, now)
    return replace(decision, findings=findings + decision.findings)


def _advance(watch: Watch, period: int, sums: Sums, policy: Policy) -> Watch:
    level = watch.level
    if watch.level_of is not None:
        new = watch.calibrator.log_odds(sums.logit, sums.columns)
        old = watch.level_of.log_odds(sums.logit, sums.columns)
        level = level.less(mean(new - old, residuals(sums, (new + old) / 2.0)[1]))
    years = (period - watch.seen[-1]) / policy.periods_per_year if watch.seen else 0.0
    return replace(
        watch,
        seen=(*watch.seen, period)[-MEMORY:],
        churn=watch.churn * 0.5 ** (years / _CHURN_HALF_LIFE),
        volume=watch.volume
        + (float(sums.rows.sum()) - watch.volume) / min(len(watch.seen) + 1, 30),
        exposure=watch.exposure * math.exp(-years),
        level=level,
        level_of=None,
        asked=None,
    )


def period_of(watch: Watch, period: int, evidence: Evidence, policy: Policy) -> Period:
    shocks = watch.contrasts.shocks(*watch.level.shock(policy.periods_per_year), families(policy))
    return Period(period, evidence, watch.seen, shocks, policy)


def trusted(watch: Watch, now: Period) -> Period:
    """The same period without the rows whose scores look inverted."""
    evidence = now.evidence
    if any(incident.kind == "inverted" for incident in watch.incidents):
        evidence = cache(lambda period: without_inverted(now.evidence(period), watch.incidents))
    return replace(now, evidence=evidence, seen=watch.seen)


def _observe(watch: Watch, now: Period) -> tuple[Watch, Basis]:
    sums, per_year = now.sums, now.policy.periods_per_year
    log_odds = watch.calibrator.log_odds(sums.logit, sums.columns)
    spread = watch.spread.including(log_odds, residuals(sums, log_odds)[1])
    basis = Basis.over(sums, log_odds, pooled_directions(spread, now.policy), now.policy.watched)
    ratios = log_ratios(sums, moved(sums, log_odds, watch.known), basis, now.shocks, now.policy)
    watch = replace(
        watch,
        spread=spread,
        exposure=watch.exposure + float(losses(sums, log_odds).sum()),
        detector=watch.detector.observe(now.number, basis, ratios),
        level=watch.level.observe(now.number, sums, log_odds, per_year),
        contrasts=watch.contrasts.observe(sums, log_odds, basis, per_year),
    )
    return watch, basis


def _may_repair(watch: Watch, policy: Policy) -> bool:
    if not policy.repair or any(incident.kind == "inverted" for incident in watch.incidents):
        return False
    return not watch.incidents or any(incident.repairable for incident in watch.incidents)
