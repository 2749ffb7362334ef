"""Which rows a challenger is fitted on, and where its overall level comes from."""

from contextlib import suppress
from dataclasses import dataclass, replace

from calwatch.engine.drift.ladder import Challenger, FitError, climb
from calwatch.engine.drift.level import Level
from calwatch.engine.drift.likelihood import mean, residuals
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.trial import Trial
from calwatch.engine.drift.watch import Watch
from calwatch.engine.drift.window import coarse

_HALF_LIFE = 30.0  # Periods.
_PATIENCE = 6
_AHEAD = 2
"""A calibrator stays in force for a while, so it aims this many periods ahead."""


@dataclass(frozen=True)
class Charge:
    """What an alarm hands to the repair."""

    onset: int
    accused: frozenset[str]
    """The families of the directions that are evidently wrong."""
    new: bool
    """Whether it opened an incident, as opposed to repeating one."""


def open_trial(watch: Watch, now: Period, charge: Charge, level_before: Level) -> Watch:
    """Fit on all but this period, so that the alarm's own period can serve as the first test."""
    periods, before = now.since(charge.onset), watch.trial or Trial(charge.onset)
    accused = tuple(sorted(charge.accused.union(before.accused)))
    if before.patience and before.score.gain > 0.0 and accused == before.accused:
        return watch  # The alarm is repeating itself while its challenger gathers evidence.
    trial = Trial(
        charge.onset,
        accused,
        patience=max(_PATIENCE, len(periods)) if charge.new else before.patience,
        refining=before.refining and not charge.new,
    )
    with suppress(FitError):
        earlier = replace(watch, level=level_before)
        trial = replace(trial, challenger=fit(earlier, now, periods[:-1], accused))
    return replace(watch, trial=trial)


def fit(watch: Watch, now: Period, periods: list[int], accused: tuple[str, ...]) -> Challenger:
    """Raises FitError, with the reason, when these periods allow no repair."""
    columns = priced_columns(watch, now)
    window = now.window(periods, columns, _HALF_LIFE)
    if window is None:
        raise FitError("there are no rows to fit on")
    challenger = climb(now, window, watch.champion, watch.origin, accused)
    trust = _trust_in_forecast(watch.level, now, "base_rate" in challenger.accused)
    if not trust:
        return challenger
    sums = coarse(now.evidence(window.last), columns)
    fitted = challenger.calibrator.log_odds(sums.logit, sums.columns)
    in_force = watch.calibrator.log_odds(sums.logit, sums.columns)
    forecast = watch.level.forecast(_AHEAD, now.policy.lag, now.policy.periods_per_year)
    behind = forecast - mean(fitted - in_force, residuals(sums, fitted)[1])
    method = "prior_shift" if challenger.method == "no_change" else challenger.method
    calibrator = challenger.calibrator.shifted(trust * behind)
    return replace(challenger, calibrator=calibrator, method=method)


def priced_columns(watch: Watch, now: Period) -> tuple[str, ...]:
    """The columns by which a probability may differ."""
    wanted = {*now.policy.repair_segments, *watch.origin.offsets, *watch.calibrator.offsets}
    return tuple(sorted(wanted & now.sums.columns.keys()))


def _trust_in_forecast(level: Level, now: Period, accused: bool) -> float:
    """An average over the window lags an offset that keeps moving, but is best after a step."""
    if now.shocks.shared > 0.03:
        return float(accused)
    if not accused and level.moving < 0.9:
        return 0.0
    return min(max(2.0 * level.moving - 0.2, 0.0), 1.0)
