"""The labels and the scores in figures, for status, metrics and the report."""

from typing import Any

import numpy as np

from calwatch.core.times import SECOND
from calwatch.decisions.labels.feed import Feed
from calwatch.decisions.labels.state import State
from calwatch.decisions.labels.view import View
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.labels import scores
from calwatch.rollups.history import History

_DUE_PERIODS = 7
_FEWEST_SCORES = 100
_ASSUMPTION = (
    "Only the share of positives has changed: the scores of positives, and of negatives, are"
    " distributed as before. If the population has changed instead, the calibrator may still be"
    " right."
)


def describe(
    feed: Feed, history: History, version: str, period: int, calibrator: Calibrator
) -> dict[str, Any]:
    """As they stood at the end of a period; None where unknown."""
    view, state = View(history, version, period, calibrator), feed.state
    lateness = state and state.release.lateness
    counted = state and lateness and state.flow.stamped and lateness.on_time[0] + lateness.late[0]
    return {
        **_coverage(view),
        **_delays(state, view),
        "late_share": float(lateness.shares[0]) if lateness and counted else None,
        "score_shift": state and _score_shift(state, calibrator),
    }


def _coverage(view: View) -> dict[str, Any]:
    """Over the last few due periods, by tenths of the probability."""
    periods = view.history.periods("due", last=view.period)[-_DUE_PERIODS:]
    dues = [view.due(period) for period in periods]
    if not any(due.rows.any() for due in dues):
        return {"coverage": None, "coverage_by_bucket": None}
    probability, rows, labelled = np.hstack([[d.probability, d.rows, d.labelled] for d in dues])
    cuts = np.quantile(probability, np.arange(1, 10) / 10, weights=rows, method="inverted_cdf")
    bucket = np.searchsorted(cuts, probability, side="right")
    sizes, known = (np.bincount(bucket, each, 10).tolist() for each in (rows, labelled))
    edges = [0.0, *cuts.tolist(), 1.0]
    buckets = [
        {"low": edges[i], "high": edges[i + 1], "rows": round(n), "coverage": k / n if n else None}
        for i, (n, k) in enumerate(zip(sizes, known, strict=True))
    ]
    return {"coverage": sum(known) / sum(sizes), "coverage_by_bucket": buckets}


def _delays(state: State | None, view: View) -> dict[str, Any]:
    curve = state.flow.whole_curve if state and state.flow.stamped else None
    if curve is None:
        return {"lag_seconds": None, "delay_curve": None}
    # At the end of a step, its own predictions are half a step old on average.
    ages = (np.arange(len(curve)) + 0.5) * view.step * view.model.period.length / SECOND
    median = np.interp(0.5, np.append(0.0, curve), np.append(0.0, ages))
    points = zip(ages.tolist(), curve.tolist(), strict=True)
    return {
        "lag_seconds": float(median),
        "delay_curve": [{"age_seconds": age, "share": share} for age, share in points],
    }


def _score_shift(state: State, calibrator: Calibrator) -> dict[str, Any] | None:
    reference, recent = state.predictions.reference, state.predictions.recent
    if min(reference.size, recent.size) < _FEWEST_SCORES:
        return None
    shift = scores.shift(reference, recent, calibrator)
    summary = f"Recent scores are distributed as before (PSI {shift.psi:.3f})."
    if shift.shifted:
        summary = (
            f"Recent scores have moved by {shift.mean_logit_change:+.2f} log-odds (PSI"
            f" {shift.psi:.3f})."
        )
        if shift.implied_interval:
            low, high = shift.implied_interval
            summary += (
                " If only the share of positives changed, it went from"
                f" {shift.reference_base_rate:.2%} to between {low:.2%} and {high:.2%}."
            )
        summary += " This is advice: only labels change a calibrator."
    elif shift.psi > 0.005:
        summary = (
            f"Recent scores show no shift: a PSI of {shift.psi:.3f} is within the"
            f" {shift.chance_psi:.3f} that chance gives on so few rows."
        )
    return {**vars(shift), "assumption": _ASSUMPTION, "summary": summary}
