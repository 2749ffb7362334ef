"""The decision that is taken once for each period."""

import math
from dataclasses import replace
from functools import cache

from calwatch.engine.drift.alarms import answer_alarm, check_limits, neglected, resolve
from calwatch.engine.drift.challenger import open_trial
from calwatch.engine.drift.detector import log_ratios
from calwatch.engine.drift.directions import Basis, families, moved, pooled_directions
from calwatch.engine.drift.findings import Decision
from calwatch.engine.drift.incidents import without_inverted
from calwatch.engine.drift.likelihood import losses, mean, residuals
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.repair import run_trial
from calwatch.engine.drift.sampling import effective, normalised
from calwatch.engine.drift.state import DriftState
from calwatch.engine.drift.window import MEMORY, Evidence
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PeriodNumber

_CHANGE_HALF_LIFE = 0.5  # Years after which a change of calibrator counts as half a recent one.
_USUAL_PERIODS = 30  # Over which a period's usual rows are averaged: longer than most lulls.


def decide(state: DriftState, period: PeriodNumber, evidence: Evidence, policy: Policy) -> Decision:
    """Take in one more period. Periods must come in rising order, but may skip."""
    if not len(evidence(period)):
        return Decision(state)
    state = _advance(state, period, evidence(period), policy)
    # These shocks were learnt before the period, as a bet must be placed before its outcome.
    now = due_period(state, period, evidence, policy)

    before = resolve(state, now, trusted(state, now))
    now = trusted(before.state, now)
    if not len(now.sums):
        return before

    state, basis = _observe(before.state, now)
    alarm, alarm_request = answer_alarm(state, now, basis)
    breach, breach_request = check_limits(alarm.state, now)
    state, findings = breach.state, before.findings + alarm.findings + breach.findings

    if not _may_repair(state, policy):
        return Decision(replace(state, proposal=None, trial=None), findings)
    if request := alarm_request or breach_request or neglected(state):
        unaware = replace(state, level=before.state.level)  # This period is to be its test.
        state = replace(state, trial=open_trial(unaware, now, request))
    if state.trial is None:
        return Decision(state, findings)
    decision = run_trial(state, state.trial, now)
    return replace(decision, findings=findings + decision.findings)


def due_period(
    state: DriftState, period: PeriodNumber, evidence: Evidence, policy: Policy
) -> DuePeriod:
    shocks = state.contrasts.shocks(*state.level.shock(policy.periods_per_year), families(policy))
    plain = evidence
    if state.weighted:
        plain = effective(evidence, state.seen, state.calibrator, policy.watched)
    return DuePeriod(period, plain, evidence, state.seen, shocks, policy)


def trusted(state: DriftState, now: DuePeriod) -> DuePeriod:
    """The same period without the rows whose scores look inverted."""

    def sifted(evidence: Evidence) -> Evidence:
        return cache(lambda period: without_inverted(evidence(period), state.incidents))

    return replace(now, evidence=sifted(now.evidence), logged=sifted(now.logged), seen=state.seen)


def _advance(state: DriftState, period: PeriodNumber, sums: Outcomes, policy: Policy) -> DriftState:
    level = state.level
    if state.level_of is not None:
        new = state.calibrator.log_odds(sums.logit, sums.columns)
        old = state.level_of.log_odds(sums.logit, sums.columns)
        level = level.less(mean(new - old, residuals(normalised(sums), (new + old) / 2.0)[1]))
    years = (period - state.seen[-1]) / policy.periods_per_year if state.seen else 0.0
    surplus_rows = float(sums.logged.sum()) - state.usual_rows
    return replace(
        state,
        seen=(*state.seen, period)[-MEMORY:],
        recent_changes=state.recent_changes * 0.5 ** (years / _CHANGE_HALF_LIFE),
        usual_rows=state.usual_rows + surplus_rows / min(len(state.seen) + 1, _USUAL_PERIODS),
        weighted=state.weighted or sums.count is not None,
        recent_loss=state.recent_loss * math.exp(-years),
        level=level,
        level_of=None,
    )


def _observe(state: DriftState, now: DuePeriod) -> tuple[DriftState, Basis]:
    sums, per_year = now.sums, now.policy.periods_per_year
    log_odds = state.calibrator.log_odds(sums.logit, sums.columns)
    spread = state.spread.including(log_odds, residuals(sums, log_odds)[1])
    basis = Basis.over(sums, log_odds, pooled_directions(spread, now.policy), now.policy.watched)
    ratios = log_ratios(sums, moved(sums, log_odds, state.known), basis, now.shocks, now.policy)
    state = replace(
        state,
        spread=spread,
        recent_loss=state.recent_loss + float(losses(sums, log_odds).sum()),
        detector=state.detector.observe(now.number, basis, ratios),
        level=state.level.observe(now.number, sums, log_odds, per_year),
        contrasts=state.contrasts.observe(sums, log_odds, basis, per_year),
    )
    return state, basis


def _may_repair(state: DriftState, policy: Policy) -> bool:
    if not policy.repair or any(incident.kind == "inverted" for incident in state.incidents):
        return False
    return not state.incidents or any(incident.repairable for incident in state.incidents)
