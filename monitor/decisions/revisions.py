"""Deliveries that change periods which have been judged already."""

import numpy as np

from calwatch.core.findings import Finding
from calwatch.core.times import Instant
from calwatch.decisions.judge import Judge
from calwatch.decisions.line_state import LineState, Totals
from calwatch.decisions.model_state import Occasion
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PeriodNumber, period_range

_SHARE, _FEWEST = 0.1, 5
"""A revision matters if it changes this share of the rows, or of the positives, and this many."""
_SHORTEST = 4
"""Periods. The share is taken of the recent month, and of its last quarter."""
_TESTED = 3
"""The periods before a repair on which it must still be the better calibrator."""
_CLEARLY = 2.0
"""Nats of log loss by which an earlier calibrator must beat it to be restored."""


def note_totals(judge: Judge) -> None:
    """Remember what each lately judged period held, as it was first seen."""
    for line in judge.watched():
        known = {totals.period: totals for totals in line.totals}
        periods = period_range(max(line.first, line.judged - judge.month + 1), line.judged + 1)
        line.totals = tuple(
            known.get(period) or _totals(judge, line, period, line.closed) for period in periods
        )


def is_revised(judge: Judge) -> bool:
    """Whether late or corrected rows have changed the recent evidence enough to judge it again."""
    for line in (line for line in judge.watched() if line.totals):
        now = [_totals(judge, line, each.period, each.as_of) for each in line.totals]
        old, new = (np.array([(t.rows, t.positives) for t in each]) for each in (line.totals, now))
        for length in (len(old), max(len(old) // 4, _SHORTEST)):
            changed, whole = (each[-length:].sum(axis=0) for each in (abs(new - old), old))
            if (changed >= np.maximum(_SHARE * whole, _FEWEST)).any():
                return True
    return False


def undo_unfounded(judge: Judge, former: LineState, now: Instant) -> None:
    """Roll back the repairs that the revised rows no longer support.

    `former` is the version's state from before the revision. The rows since the restored
    calibrator came into force then count again.
    """
    state = judge.state
    entries = state.lineage(former)
    chosen = max((i for i, entry in enumerate(entries) if not entry.automatic), default=0)
    if (
        former.changed is None
        or not entries[chosen + 1 :]
        or state.paused
        or former.nowcast.episodes
    ):
        return
    grid = state.model.period
    won, last = grid.containing(former.changed - 1), grid.containing(now) - 1
    tested, since = (
        [judge.history.evidence(former.version, period, last) for period in periods]
        for periods in (
            judge.history.periods("due", last=won)[-_TESTED:],
            judge.history.periods("due", won - _TESTED + 1, last)[-judge.month :],
        )
    )
    best = min(entries[chosen:], key=lambda entry: _loss(entry.calibrator, since))
    in_force = entries[-1].calibrator
    if all(
        _loss(in_force, rows) > _loss(best.calibrator, rows) + _CLEARLY for rows in (tested, since)
    ):
        summary = (
            "The rows that the last repair rested on have since been corrected or completed, and"
            f" now favour an earlier calibrator: {best.calibrator.describe()}."
        )
        why = Finding("rolled_back", "evidence_revised", summary)
        state.install(former.version, best.calibrator, "rollback", why, Occasion(now, now))
        former.changed = None if best is entries[0] else best.since


def _totals(judge: Judge, line: LineState, period: PeriodNumber, as_of: PeriodNumber) -> Totals:
    due = judge.history.outcomes(line.version, period, as_of)
    logged, rate = int(due["count"].sum()), due["positives"].sum() / (due["rows"].sum() or 1)
    return Totals(period, as_of, logged, round(logged * rate))


def _loss(calibrator: Calibrator, periods: list[Outcomes]) -> float:
    loss = 0.0
    for sums in filter(len, periods):
        loss += float(sums.logged.sum()) * (
            sums.log_loss(sums.under(calibrator).probability) or 0.0
        )
    return loss
