"""What a trial came to, in words and figures."""

from typing import Any

from calwatch.engine.drift.ladder import Challenger
from calwatch.engine.drift.trial import Score, Trial
from calwatch.engine.findings import Finding

_TITLES = {
    "prior_shift": "a prior shift",
    "temperature": "temperature scaling",
    "platt": "Platt scaling",
    "bump": "a local correction",
    "isotonic": "an isotonic curve",
    "segment_offsets": "a shift by segment",
    "earlier_calibrator": "an earlier calibrator",
    "no_change": "an unchanged curve",
}


def won(challenger: Challenger, score: Score) -> str:
    return f"{_title(challenger)} won on rows that came after its fit: {_outcome(score)}."


def rolled_back(score: Score) -> Finding:
    summary = f"An earlier calibrator does better than the one in force: {_outcome(score)}."
    return Finding("rolled_back", "earlier_did_better", summary, details=_figures(score))


def stopped(cost: float, exposure: float) -> Finding:
    summary = (
        "The repairs have done more harm than good since they began, so the calibrator from "
        "before them is back."
    )
    details = {"excess_log_loss_nats": cost, "share_of_recent_log_loss": cost / exposure}
    return Finding("rolled_back", "repairs_did_harm", summary, details=details)


def rejected(trial: Trial, failure: str | None) -> Finding:
    if trial.challenger is None:
        summary = f"No repair could be fitted: {failure}. The calibrator stays."
        return Finding("rejected", "no_fit", summary)
    if trial.score.gain > 0.0 and trial.score.vetoed:
        cause, why = "decision_region", "did better overall but worse in the decision region"
    else:
        cause, why = "no_gain", "has not beaten the calibrator in force on later rows"
    summary = f"The best repair, {_name(trial.challenger)}, {why}. The calibrator stays."
    return Finding("rejected", cause, summary, details=record(trial.challenger, trial.score))


def record(challenger: Challenger, score: Score) -> dict[str, Any]:
    fitted = {
        "first_period": challenger.first_period,
        "last_period": challenger.last_period,
        "rows": challenger.rows,
    }
    return {
        "method": challenger.method,
        **_figures(score),
        "fitted_on": fitted if challenger.rows else None,
        "passed_over": dict(challenger.passed_over),
    }


def _figures(score: Score) -> dict[str, Any]:
    if not score.rows:
        return {"tested_on": None}
    return {
        "gain": (score.loss_in_force - score.loss) / score.rows,
        "evidence_nats": score.gain,
        "decision_region_nats": score.region_gain,
        "log_loss_before": score.loss_in_force / score.rows,
        "log_loss_after": score.loss / score.rows,
        "tested_on": {
            "first_period": score.first_period,
            "last_period": score.last_period,
            "rows": round(score.rows),
        },
    }


def _name(challenger: Challenger) -> str:
    first, *others = (_TITLES[rung] for rung in challenger.method.split("+"))
    return f"{first} with {' and '.join(others)}" if others else first


def _title(challenger: Challenger) -> str:
    name = _name(challenger)
    return name[0].upper() + name[1:]


def _outcome(score: Score) -> str:
    before, after = score.loss_in_force / score.rows, score.loss / score.rows
    return f"log loss {after:.4f} against {before:.4f} on {score.rows:,.0f} rows"
