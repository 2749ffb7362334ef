"""Which rows a challenger is fitted on, and where its overall level comes from."""

from dataclasses import dataclass, replace

from calwatch.engine.drift.level import KEEPS_MOVING
from calwatch.engine.drift.likelihood import mean, residuals
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.selection import Challenger, NoFit, select
from calwatch.engine.drift.state import DriftState
from calwatch.engine.drift.trial import Trial
from calwatch.engine.drift.window import coarse
from calwatch.engine.periods import PeriodNumber

_HALF_LIFE = 30.0  # Periods. Older rows count for less, as the error may have moved on.
_PATIENCE = 6  # Periods without a winner before that is reported; most trials take two or three.
_AHEAD = 2  # Periods. A calibrator stays in force for a while, so it aims this far ahead.


@dataclass(frozen=True)
class RepairRequest:
    """What an alarm hands to the repair."""

    onset: PeriodNumber
    families: frozenset[str] = frozenset({"base_rate", "shape"})
    """Those of the directions that are evidently wrong."""
    new: bool = True
    """Whether it opened an incident, as opposed to repeating one."""


def open_trial(state: DriftState, now: DuePeriod, request: RepairRequest) -> Trial:
    """Fit on all but this period, so that the alarm's own period can serve as the first test."""
    periods, before = now.since(request.onset), state.trial or Trial(request.onset)
    families = tuple(sorted(request.families.union(before.families)))
    first = fit(state, now, periods[:-1], families)
    return Trial(
        request.onset,
        families,
        first if isinstance(first, Challenger) else None,
        patience=max(_PATIENCE, len(periods)) if request.new else before.patience,
        refining=before.refining and not request.new,
    )


def fit(
    state: DriftState, now: DuePeriod, periods: list[PeriodNumber], families: tuple[str, ...]
) -> Challenger | NoFit:
    """The best calibrator on these periods, with its level drawn towards the forecast.

    An average over the periods is best after a step, but lags an offset that moves or has shocks.
    """
    if not periods:
        return NoFit()
    columns = repair_columns(state, now)
    pooled = now.pooled(periods, columns, _HALF_LIFE)
    found = select(pooled, now.policy, now.shocks, state.baseline, state.origin, families)
    moves = state.level.moving > KEEPS_MOVING and not now.shocks.shared
    if isinstance(found, NoFit) or not (moves or "base_rate" in families):
        return found
    weight = 1.0 if now.shocks.shared else state.level.moving
    sums = coarse(now.evidence(pooled.last), columns)
    fitted = found.calibrator.log_odds(sums.logit, sums.columns)
    in_force = state.calibrator.log_odds(sums.logit, sums.columns)
    forecast = state.level.forecast(_AHEAD, now.policy.lag, now.policy.periods_per_year)
    behind = forecast - mean(fitted - in_force, residuals(sums, fitted)[1])
    method = "prior_shift" if found.method == "no_change" else found.method
    return replace(found, calibrator=found.calibrator.shifted(weight * behind), method=method)


def repair_columns(state: DriftState, now: DuePeriod) -> tuple[str, ...]:
    """The columns by which a probability may differ."""
    wanted = {*now.policy.repair_segments, *state.origin.offsets, *state.calibrator.offsets}
    return tuple(column for column in now.columns if column in wanted)
