"""One period of a trial: score the contenders, refit, and propose or roll back."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift import verdicts
from calwatch.engine.drift.challenge import fit, priced_columns
from calwatch.engine.drift.ladder import Challenger, FitError
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.ranking import Ranking
from calwatch.engine.drift.trial import Contest, Proposal, Rival, Score, Trial
from calwatch.engine.drift.watch import Decision, Watch
from calwatch.engine.drift.window import coarse
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Sums

STOP_LOSS = 0.001
"""Repairs that have cost this share of about a year's log loss are undone, luck or not."""

_RECENT = 8  # Periods.
_ADRIFT = 0.9
"""With this chance that the offset keeps moving, passing an old calibrator is no return to it."""


def run_trial(watch: Watch, trial: Trial, now: Period) -> Decision:
    if _discredited(watch, now):
        watch, trial = watch.withdrawn(), replace(trial, score=Score())
    contest, tested = _contest(watch, now), trial.challenger
    try:
        refit, failure = fit(watch, now, now.since(trial.onset), trial.accused), None
    except FitError as error:
        refit, failure = None, str(error)
    score = contest.add(trial.score, tested.calibrator) if tested else Score()
    trial = replace(trial, challenger=refit, score=score)
    watch = replace(
        watch,
        trial=trial,
        rivals=tuple(Rival(r.calibrator, contest.add(r.score, r.calibrator)) for r in watch.rivals),
        saved=watch.saved + contest.loss(watch.origin) - contest.loss_in_force,
    )

    if -watch.saved > max(STOP_LOSS * watch.exposure, now.policy.alarm_level):
        finding = verdicts.stopped(-watch.saved, watch.exposure)
        return Decision(replace(watch, asked=watch.origin), (finding,), watch.origin)
    if tested and refit and _has_won(watch, trial, contest, tested, refit):
        rival = _stand_in(watch, contest, refit)
        if rival is None:
            return _propose(watch, replace(trial, accused=refit.accused), contest, refit, score)
        return _return_to(watch, trial, contest, rival)
    if rival := _outright_winner(watch, contest, refit):
        return _return_to(watch, trial, contest, rival)
    return _wait(watch, trial, failure)


def refreshed(watch: Watch, now: Period) -> Watch:
    """Test the waiting proposal on the latest periods, and put a refit in its place."""
    if watch.proposal is None or watch.trial is None:
        return watch
    if _discredited(watch, now):
        return watch.withdrawn()
    waiting, trial, plain = watch.proposal.calibrator, watch.trial, watch.withdrawn()
    since = watch.proposal.details["tested_on"]["last_period"] + 1
    later = [period for period in now.since(since) if len(now.evidence(period))][-_RECENT:]
    contests = [_contest(plain, replace(now, number=period)) for period in later]
    score = Score()
    for contest in contests:
        score = contest.add(score, waiting)
    if not score.beats(0.0):
        return watch
    try:
        refit = fit(plain, now, now.since(trial.onset), trial.accused)
    except FitError:
        return watch
    # The latest period is left out, since the refit may have been misled by it.
    trails = sum(
        replace(contest, champion=refit.calibrator).add(Score(), waiting).gain
        for contest in contests[:-1]
    )
    if trails > now.policy.alarm_level or refit.calibrator == watch.calibrator:
        return watch
    return _propose(plain, trial, contests[-1], refit, score).watch


def _discredited(watch: Watch, now: Period) -> bool:
    """Whether the latest rows, with their labels as they now stand, prove the proposal wrong."""
    if watch.proposal is None:
        return False
    periods = now.since(watch.proposal.details["tested_on"]["first_period"])[-_RECENT:]
    meetings = _against_champion(watch, now, watch.calibrator, periods)
    lead = sum(now.advantage(*each) for each in meetings)
    return lead > now.policy.alarm_level / 2.0


def _against_champion(
    watch: Watch, now: Period, other: Calibrator, periods: list[int]
) -> Iterator[tuple[Sums, Floats, Floats]]:
    """Each period that has rows, with the other calibrator's log-odds and the champion's."""
    for period in periods:
        if len(sums := coarse(now.evidence(period), priced_columns(watch, now))):
            ours, theirs = (c.log_odds(sums.logit, sums.columns) for c in (other, watch.champion))
            yield sums, ours, theirs


def _contest(watch: Watch, now: Period) -> Contest:
    if now.shocks.shared:
        # A challenger has seen the last period's shock, so only the new part is luck.
        fresh = watch.level.fresh(now.policy.periods_per_year)
        now = replace(now, shocks=replace(now.shocks, shared=fresh))
    return Contest(
        now, coarse(now.sums, priced_columns(watch, now)), watch.champion, watch.calibrator
    )


def _demands(watch: Watch, trial: Trial, now: Period) -> tuple[float, float]:
    """The gain in nats, and the typical move in log-odds, that justify a change."""
    if watch.proposal:
        # A person may be looking at the proposal, so only a clear win replaces it.
        return now.policy.alarm_level, 0.06
    if not trial.refining:
        return 1.0, 0.01
    # The more often the calibrator has changed of late, the more another change must bring.
    return 1.5 - 1.1 * watch.level.moving, 0.04 + 0.012 * watch.churn + 0.003 * watch.churn**2


def _has_won(
    watch: Watch, trial: Trial, contest: Contest, tested: Challenger, refit: Challenger
) -> bool:
    now = contest.now
    bar, least = _demands(watch, trial, now)
    # A trickle of rows in a lull says little about those that will come when traffic is back.
    if not trial.score.beats(bar) or refit.rows < watch.volume:
        return False
    move = contest.distance(refit.calibrator, watch.champion)
    return (
        move >= least
        # The refit takes the place of the challenger that was tested, so it must be much the same.
        and contest.distance(refit.calibrator, tested.calibrator) < 0.75 * move
        and not Ranking.of(map(now.evidence, now.since(trial.onset))).suspect
        and (trial.refining or _outlasts_one_period(watch, trial, now, refit.calibrator))
    )


def _outlasts_one_period(watch: Watch, trial: Trial, now: Period, repair: Calibrator) -> bool:
    """Whether an alarm's worth of evidence for a repair is left without its best period."""
    meetings = _against_champion(watch, now, repair, now.since(trial.onset))
    gains = [now.advantage(*each, most=np.inf) for each in meetings]
    return sum(gains) - max(gains) > now.policy.alarm_level


def _stand_in(watch: Watch, contest: Contest, winner: Challenger) -> Rival | None:
    """An earlier calibrator that has won too, and does nearly all that the winner would."""
    if watch.level.moving > _ADRIFT:
        return None
    homes = (watch.origin, watch.calibrator)
    rivals = [r for r in watch.rivals if r.calibrator in homes or not contest.now.shocks.shared]
    return _nearest(watch, contest, winner, [r for r in rivals if r.score.gain > 1.0], 0.3)


def _outright_winner(watch: Watch, contest: Contest, refit: Challenger | None) -> Rival | None:
    """An earlier calibrator with an alarm's worth of evidence, unless the refit disagrees."""
    sure = [rival for rival in watch.rivals if rival.score.gain > contest.now.policy.alarm_level]
    return _nearest(watch, contest, refit, sure, 0.6)


def _nearest(
    watch: Watch, contest: Contest, to: Challenger | None, rivals: list[Rival], within: float
) -> Rival | None:
    """`within` is a share of the way from the challenger back to the champion."""
    rivals = [r for r in rivals if r.calibrator == watch.calibrator or r.score.beats(0.0)]
    if to is None or not rivals:
        return max(rivals, key=lambda rival: rival.score.gain, default=None)
    distances = [contest.distance(to.calibrator, rival.calibrator) for rival in rivals]
    near = min(distances) < within * contest.distance(to.calibrator, watch.champion)
    return rivals[int(np.argmin(distances))] if near else None


def _return_to(watch: Watch, trial: Trial, contest: Contest, rival: Rival) -> Decision:
    if rival.calibrator == watch.calibrator:
        return Decision(watch.withdrawn())
    if watch.proposal or rival.calibrator not in (watch.origin, watch.rivals[-1].calibrator):
        offered = Challenger(rival.calibrator, "earlier_calibrator")
        return _propose(watch, trial, contest, offered, rival.score)
    finding = verdicts.rolled_back(rival.score)
    return Decision(replace(watch, asked=rival.calibrator), (finding,), rival.calibrator)


def _propose(
    watch: Watch, trial: Trial, contest: Contest, winner: Challenger, score: Score
) -> Decision:
    proposal = Proposal(
        winner.calibrator,
        winner.method,
        verdicts.won(winner, score),
        verdicts.record(winner, score),
        _largest_move(watch, contest.now, winner.calibrator),
    )
    # From here on the proposal is the champion, and the calibrator in force one of its rivals.
    earlier = [rival.calibrator for rival in watch.rivals if rival.calibrator != watch.calibrator]
    rivals = tuple(map(Rival, [*earlier, watch.calibrator]))
    return Decision(replace(watch, proposal=proposal, rivals=rivals, trial=trial.won()))


def _largest_move(watch: Watch, now: Period, calibrator: Calibrator) -> float:
    recent = (coarse(now.evidence(p), priced_columns(watch, now)) for p in now.seen[-_RECENT:])
    moves = (
        calibrator.log_odds(sums.logit, sums.columns)
        - watch.calibrator.log_odds(sums.logit, sums.columns)
        for sums in recent
    )
    return max(float(np.abs(move).max(initial=0.0)) for move in moves)


def _wait(watch: Watch, trial: Trial, failure: str | None) -> Decision:
    """Say so, once, when an alarm has gone unrepaired for long; and keep trying."""
    if not trial.patience:
        return Decision(watch)
    findings = (verdicts.rejected(trial, failure),) if trial.patience == 1 else ()
    return Decision(replace(watch, trial=replace(trial, patience=trial.patience - 1)), findings)
