"""One period of a trial: score the contenders, refit, and propose or roll back."""

from dataclasses import replace

import numpy as np

from calwatch.engine.drift.ladder import Challenger, climb
from calwatch.engine.drift.level import Level
from calwatch.engine.drift.likelihood import losses, mean, residuals
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.regression import NoFit
from calwatch.engine.drift.trial import Contest, Proposal, Rival, Score, Trial
from calwatch.engine.drift.watch import Decision, Watch
from calwatch.engine.drift.window import coarse
from calwatch.engine.findings import Finding
from calwatch.engine.logodds import Floats

T = dict(half=30.0, lead=2, bar=1.0, barc=0.0, move=0.04, movec=0.02, first=1.0)


def open_trial(watch: Watch, now: Period, onset: int, level_before: Level) -> Watch:
    """Fit on all but this period, so that the alarm's own period can serve as the first test."""
    periods = now.since(onset)
    trial = watch.trial
    if trial and not trial.refining and onset > trial.onset and trial.score.gain > 0.0:
        return watch  # The alarm is repeating itself while its challenger gathers evidence.
    patience = trial.patience if trial and not trial.refining else max(6, len(periods))
    try:
        challenger = _fit(replace(watch, level=level_before), now, periods[:-1])
    except NoFit:
        challenger = None
    refining = watch.proposal is not None
    return replace(watch, trial=Trial(onset, challenger, Score(), patience, refining))


def run_trial(watch: Watch, now: Period) -> Decision:
    assert watch.trial is not None
    trial, contest = watch.trial, _contest(watch, now)
    tested = trial.challenger
    score = contest.add(trial.score, tested.calibrator) if tested else Score()
    rivals = tuple(Rival(r.calibrator, contest.add(r.score, r.calibrator)) for r in watch.rivals)
    failure = None
    try:
        challenger = _fit(watch, now, now.since(trial.onset))
    except NoFit as error:
        challenger, failure = None, str(error)
    trial = replace(trial, challenger=challenger, score=score)
    watch = replace(watch, trial=trial, rivals=rivals)

    best = max(rivals, key=lambda rival: rival.score.gain, default=None)
    if tested and challenger and _has_won(watch, contest, tested, challenger):
        best = _as_good(watch, contest, challenger)
        if best is None:
            return _propose(watch, contest, challenger, score)
        return _return_to(watch, contest, best)
    if best and (best.score.gain > now.policy.alarm_level) and _may_return(watch, best):
        return _return_to(watch, contest, best)
    return _wait(watch, failure)


def _contest(watch: Watch, now: Period) -> Contest:
    sums = coarse(now.sums, _columns(watch, now))
    in_force, champion = (
        c.log_odds(sums.logit, sums.columns) for c in (watch.calibrator, watch.champion)
    )
    return Contest(now, sums, champion, float(losses(sums, in_force).sum()))


def _columns(watch: Watch, now: Period) -> tuple[str, ...]:
    wanted = {*now.policy.repair_segments, *watch.origin.offsets, *watch.calibrator.offsets}
    return tuple(sorted(wanted & now.sums.columns.keys()))


def _fit(watch: Watch, now: Period, periods: list[int]) -> Challenger:
    window = now.window(periods, _columns(watch, now), T["half"])
    if window is None:
        raise NoFit("there are no rows to fit on")
    challenger = climb(now, window, watch.champion, watch.origin)
    if not watch.level.moving:
        return challenger
    # An average over the window lags behind an offset that keeps moving; a forecast does not.
    sums = coarse(now.evidence(window.last), _columns(watch, now))
    fitted, in_force = (
        c.log_odds(sums.logit, sums.columns) for c in (challenger.calibrator, watch.calibrator)
    )
    forecast = watch.level.forecast(T["lead"], now.policy.periods_per_year)
    lag = forecast - mean(fitted - in_force, residuals(sums, fitted)[1])
    method = "prior_shift" if challenger.method == "no_change" else challenger.method
    return replace(challenger, calibrator=challenger.calibrator.shifted(lag), method=method)


def _has_won(watch: Watch, contest: Contest, tested: Challenger, refit: Challenger) -> bool:
    assert watch.trial is not None
    score, log_odds = watch.trial.score, contest.log_odds(refit.calibrator)
    if watch.trial.refining:
        # The more often the calibrator has changed of late, the more another change must bring.
        bar, least = T["bar"] + T["barc"] * watch.churn, T["move"] + T["movec"] * watch.churn
    else:
        bar, least = T["first"], 0.01
    if watch.proposal:
        bar, least = contest.now.policy.alarm_level, max(contest.now.policy.tolerance, 0.05)
    if not score.beats(bar) or _distance(contest, log_odds, contest.champion) < least:
        return False
    # The refit takes the place of the challenger that was tested, so it must be much the same.
    before = contest.log_odds(tested.calibrator)
    return _distance(contest, log_odds, before) < 0.75 * _distance(
        contest, log_odds, contest.champion
    )


def _distance(contest: Contest, one: Floats, other: Floats) -> float:
    return float(np.sqrt(mean((one - other) ** 2, residuals(contest.sums, one)[1])))


def _as_good(watch: Watch, contest: Contest, challenger: Challenger) -> Rival | None:
    """An earlier calibrator that does most of what the challenger would, and has also won."""
    wanted = contest.log_odds(challenger.calibrator)
    nearest, reach = None, 0.3 * _distance(contest, wanted, contest.champion)
    for rival in watch.rivals:
        distance = _distance(contest, wanted, contest.log_odds(rival.calibrator))
        if distance < reach and rival.score.gain > 1.0 and _may_return(watch, rival):
            nearest, reach = rival, distance
    return nearest


def _may_return(watch: Watch, rival: Rival) -> bool:
    return rival.calibrator == watch.calibrator or rival.score.beats(0.0)


def _return_to(watch: Watch, contest: Contest, rival: Rival) -> Decision:
    if rival.calibrator == watch.calibrator:
        return Decision(watch.withdrawn())
    predecessors = (watch.origin, watch.rivals[-1].calibrator)
    if watch.proposal or rival.calibrator not in predecessors:
        offered = Challenger(rival.calibrator, "earlier_calibrator", 0, 0, 0, {})
        return _propose(watch, contest, offered, rival.score)
    details = rival.score.details()
    summary = f"An earlier calibrator does better than the one in force: {_outcome(rival.score)}."
    finding = Finding("rolled_back", "earlier_did_better", summary, details=details)
    return Decision(replace(watch, asked=rival.calibrator), (finding,), rival.calibrator)


def _propose(watch: Watch, contest: Contest, challenger: Challenger, score: Score) -> Decision:
    assert watch.trial is not None
    recent = contest.now.window(list(contest.now.seen[-8:]), _columns(watch, contest.now))
    sums = recent.sums if recent else contest.sums
    after, before = (
        c.log_odds(sums.logit, sums.columns) for c in (challenger.calibrator, watch.calibrator)
    )
    proposal = Proposal(
        challenger.calibrator,
        challenger.method,
        f"{_title(challenger)} won on rows that came after its fit: {_outcome(score)}.",
        {**score.details(), **_provenance(challenger)},
        float(np.abs(after - before).max()),
    )
    rivals = [r.calibrator for r in watch.rivals if r.calibrator != watch.calibrator]
    return Decision(
        replace(
            watch,
            proposal=proposal,
            rivals=tuple(map(Rival, [*rivals, watch.calibrator])),
            trial=replace(watch.trial, score=Score(), patience=None, refining=True),
        )
    )


def _wait(watch: Watch, failure: str | None) -> Decision:
    """Say so, once, when an alarm has gone unrepaired for long; and keep trying."""
    trial = watch.trial
    assert trial is not None
    if trial.patience is None:
        return Decision(watch)
    if trial.patience > 1:
        return Decision(replace(watch, trial=replace(trial, patience=trial.patience - 1)))
    details = {}
    if trial.challenger is None:
        cause, why = "no_fit", f"No repair could be fitted: {failure}."
    else:
        details = {**trial.score.details(), **_provenance(trial.challenger)}
        if trial.score.gain > 0.0 and trial.score.vetoed:
            cause, why = "decision_region", "did worse in the decision region"
        else:
            cause, why = "no_gain", "has not beaten the calibrator in force on later rows"
        why = f"{_title(trial.challenger)} {why}."
    finding = Finding("rejected", cause, f"{why} The calibrator stays.", details=details)
    return Decision(replace(watch, trial=replace(trial, patience=None)), (finding,))


def _provenance(challenger: Challenger) -> dict[str, object]:
    fitted = {
        "first_period": challenger.first_period,
        "last_period": challenger.last_period,
        "rows": challenger.rows,
    }
    return {
        "method": challenger.method,
        "fitted_on": fitted if challenger.rows else None,
        "passed_over": dict(challenger.passed_over),
    }


_TITLES = {
    "prior_shift": "a prior shift",
    "temperature": "temperature scaling",
    "platt": "Platt scaling",
    "bump": "a local correction",
    "isotonic": "an isotonic curve",
    "segment_offsets": "a shift by segment",
    "earlier_calibrator": "an earlier calibrator",
    "no_change": "the original calibrator",
}


def _title(challenger: Challenger) -> str:
    title = " with ".join(_TITLES[rung] for rung in challenger.method.split("+"))
    return title[0].upper() + title[1:]


def _outcome(score: Score) -> str:
    before, after = score.loss_in_force / score.rows, score.loss / score.rows
    return f"log loss {after:.4f} against {before:.4f} on {score.rows:,.0f} rows"
