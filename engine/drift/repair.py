"""One period of a trial: score the challenger, refit it, and propose or roll back."""

from dataclasses import replace

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.challenger import fit, repair_columns
from calwatch.engine.drift.findings import Decision, EarlierWon, StopLoss, Unrepaired
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.ranking import RankTest
from calwatch.engine.drift.selection import Challenger, NoFit
from calwatch.engine.drift.state import DriftState
from calwatch.engine.drift.trial import HoldOut, Proposal, Trial, TrialRecord
from calwatch.engine.drift.window import coarse
from calwatch.engine.periods import PeriodNumber

_WIN = 0.5  # Nats, or one standard error. Little, as an alarm has shown the baseline wrong.
_LEAST_MOVE = 0.04  # Log-odds. A smaller refinement is not worth a change of calibrator.
_MOVE_PER_CHANGE = 0.02  # Log-odds more for each recent change, so that changes slow themselves.
_MUCH_THE_SAME = 0.75  # Of its move. A refit further from what was tested is itself untested.
_NEAR = 0.3  # Of the winner's move. An earlier calibrator this near has 90% of its gain.
_RECURS = 0.5  # The same for a return without a trial, whose fit may rest on one period.
_MAY_BE_MOVING = 0.5  # The chance of a trend or season from which no earlier calibrator returns.
_STOP_LOSS = 0.001  # Of about a year's log loss: a third of the harm that is held acceptable.
_RECENT = 8  # Periods on which a waiting proposal, or an earlier calibrator, is tested again.


def run_trial(state: DriftState, trial: Trial, now: DuePeriod) -> Decision:
    if _refuted(state, now):
        state, trial = state.withdrawn(), replace(trial, record=TrialRecord())
    (rows,), tested = _hold_outs(state, _as_news(state, now), [now.number]), trial.challenger
    refit = fit(state, now, now.since(trial.onset), trial.families)
    record = rows.add(trial.record, tested.calibrator) if tested else TrialRecord()
    trial = replace(
        trial, challenger=refit if isinstance(refit, Challenger) else None, record=record
    )
    saved = state.saved + rows.loss(state.origin) - rows.loss(state.calibrator)
    state = replace(state, trial=trial, saved=saved)

    if -saved > max(_STOP_LOSS * state.recent_loss, now.policy.alarm_level):
        return Decision(state, rollback=StopLoss(state.origin, -saved, -saved / state.recent_loss))
    if back := _recurrence(state, trial, now):
        return back
    if tested and isinstance(refit, Challenger) and _has_won(state, trial, rows, tested, refit):
        return _return_to_earlier(state, rows, refit, record) or Decision(
            _proposed(state, now, refit, record)
        )
    findings = (Unrepaired(refit, record),) if trial.patience == 1 else ()
    trial = replace(trial, patience=max(trial.patience - 1, 0))
    return Decision(replace(state, trial=trial), findings)


def refreshed(state: DriftState, now: DuePeriod) -> DriftState:
    """Test the waiting proposal on the latest periods, and put a refit in its place."""
    if state.proposal is None or state.trial is None:
        return state
    plain, waiting = state.withdrawn(), state.proposal.calibrator
    if _refuted(state, now):
        return plain
    later = now.since(state.proposal.record.last_period + 1)[-_RECENT:]
    hold_outs = _hold_outs(plain, _as_news(state, now), later)
    record = _record(hold_outs, waiting)
    refit = fit(plain, now, now.since(state.trial.onset), state.trial.families)
    if not (record.beats(0.0) and isinstance(refit, Challenger)):
        return state
    # The latest period may have misled the refit, so the two before it must bear the refit out.
    lost = sum(rows.gain(waiting) - rows.gain(refit.calibrator) for rows in hold_outs[-3:-1])
    if lost > now.policy.alarm_level or refit.calibrator == state.calibrator:
        return state
    return _proposed(plain, now, refit, record)


def _hold_outs(state: DriftState, now: DuePeriod, periods: list[PeriodNumber]) -> list[HoldOut]:
    columns, calibrators = repair_columns(state, now), (state.baseline, state.calibrator)
    return [
        HoldOut(replace(now, number=period), coarse(now.evidence(period), columns), *calibrators)
        for period in periods
    ]


def _as_news(state: DriftState, now: DuePeriod) -> DuePeriod:
    """A challenger has seen the last period's shock, so only the new part of this one is luck."""
    new = state.level.new_shock(now.policy.periods_per_year) if now.shocks.shared else 0.0
    return replace(now, shocks=replace(now.shocks, shared=new))


def _record(hold_outs: list[HoldOut], calibrator: Calibrator) -> TrialRecord:
    record = TrialRecord()
    for rows in hold_outs:
        record = rows.add(record, calibrator)
    return record


def _refuted(state: DriftState, now: DuePeriod) -> bool:
    """Whether the latest rows, with their labels as they now stand, prove the proposal wrong."""
    if state.proposal is None:
        return False
    latest = _hold_outs(state, now, now.since(state.proposal.record.first_period)[-_RECENT:])
    lead = sum(rows.capped(rows.gain(state.calibrator)) for rows in latest)
    return lead > now.policy.alarm_level / 2.0


def _has_won(
    state: DriftState, trial: Trial, rows: HoldOut, tested: Challenger, refit: Challenger
) -> bool:
    """The conditions of a promotion, in the order of docs/method.md."""
    now, move = rows.now, rows.distance(refit.calibrator, state.baseline)
    # A person may be looking at a waiting proposal, so only a clear win replaces it.
    if not (
        trial.record.beats(now.policy.alarm_level if state.proposal else _WIN)
        and rows.distance(refit.calibrator, tested.calibrator) < _MUCH_THE_SAME * move
        and refit.rows >= state.usual_rows
        and not RankTest.of(map(now.evidence, now.since(trial.onset))).suspect
    ):
        return False
    if trial.refining:
        return move >= _LEAST_MOVE + _MOVE_PER_CHANGE * state.recent_changes
    gains = [each.gain(refit.calibrator) for each in _hold_outs(state, now, now.since(trial.onset))]
    return sum(gains) - max(gains) > now.policy.alarm_level


def _return_to_earlier(
    state: DriftState, rows: HoldOut, winner: Challenger, won: TrialRecord
) -> Decision | None:
    """Prefer an earlier calibrator that does nearly all that the winner would."""
    if state.level.moving > _MAY_BE_MOVING:
        return None  # The offset only passes that calibrator on its way.
    near = _NEAR * rows.distance(winner.calibrator, state.baseline)
    for earlier in filter(None, (state.calibrator, state.origin, state.previous)):
        if rows.distance(winner.calibrator, earlier) >= near:
            continue
        if earlier == state.calibrator:
            return Decision(state.withdrawn())
        record = _record(_hold_outs(state, rows.now, rows.now.since(won.first_period)), earlier)
        if record.beats(_WIN):
            return Decision(state.withdrawn(), rollback=EarlierWon(earlier, record))
    return None


def _recurrence(state: DriftState, trial: Trial, now: DuePeriod) -> Decision | None:
    """Return at once to a calibrator from before, if the latest rows prove it right again.

    It was fitted before all of them, so it needs no trial: the first period of a change tests it.
    """
    if state.proposal or now.shocks.shared or state.level.moving > _MAY_BE_MOVING:
        return None
    (rows,) = _hold_outs(state, now, [now.number])
    for earlier in (each for each in (state.origin, *state.former) if rows.gain(each) > 0.0):
        record = _record(_hold_outs(state, now, now.since(trial.onset)[-_RECENT:]), earlier)
        if not record.beats(now.policy.alarm_level):
            continue
        best = fit(state, now, now.since(record.first_period), ())
        if isinstance(best, NoFit):
            continue
        far, move = (rows.distance(best.calibrator, each) for each in (earlier, state.calibrator))
        if far >= _RECURS * move:
            continue
        if earlier == state.origin:
            return Decision(state, rollback=EarlierWon(earlier, record))
        return Decision(_proposed(state, now, Challenger(earlier, "earlier_calibrator"), record))
    return None


def _proposed(
    state: DriftState, now: DuePeriod, winner: Challenger, record: TrialRecord
) -> DriftState:
    shift = max(
        float(np.abs(rows.log_odds(winner.calibrator) - rows.log_odds(state.calibrator)).max())
        for rows in _hold_outs(state, now, now.since(now.seen[0])[-_RECENT:])
    )
    proposal = Proposal(winner, record, shift)
    return replace(state, proposal=proposal, trial=state.trial and state.trial.won())
