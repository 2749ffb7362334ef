"""Drift findings in words, and as the documented fields of events."""

from calwatch.core.events import Event
from calwatch.core.findings import Finding, Kind
from calwatch.core.wording import segment_name
from calwatch.engine.drift import findings
from calwatch.engine.drift.candidates import ISOTONIC_OUTCOMES, ISOTONIC_ROWS, PassedOver
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.limits import LimitReading
from calwatch.engine.drift.measurement import Measurement
from calwatch.engine.drift.regression import Estimate
from calwatch.engine.drift.selection import Challenger, NoFit
from calwatch.engine.drift.trial import Proposal, TrialRecord
from calwatch.engine.logodds import expit
from calwatch.engine.measures import Bucket, Figures
from calwatch.engine.outcomes import Segment

_Fields = dict[str, object]

_METHODS = {
    "prior_shift": "a prior shift",
    "temperature": "temperature scaling",
    "platt": "Platt scaling",
    "bump": "a local correction",
    "isotonic": "an isotonic curve",
    "segment_offsets": "a shift by segment",
    "earlier_calibrator": "an earlier calibrator",
    "no_change": "an unchanged curve",
}
_REASONS = {
    "gains_little": "gains {:.1f} nats too little to be believed",
    "fits_worse": "fits worse by {:.1f} nats, complexity included",
    "diverged": "the fit did not converge",
    "falls": "it would not rise with the score",
    "flat": "it would be all but flat",
    "few_rows": f"needs {ISOTONIC_ROWS:,} rows, and {ISOTONIC_OUTCOMES} of each outcome",
    "no_misfit": "a simpler curve leaves nothing but noise",
}
_RECOVERIES = {
    "drift": "The outcomes agree with the probabilities again, within the tolerance.",
    "limit": "The figures are back within their limits.",
    "inverted": "Higher scores go with more positives again.",
}


def finding(found: findings.DriftFinding) -> Finding:
    match found:
        case findings.Alarm(incident, LimitReading() as reading):
            return _breach(incident, reading)
        case findings.Alarm(incident, Measurement() as measured):
            return (_drift if measured.errors else _inverted)(incident, measured)
        case findings.Resolution(incident, recovered):
            why = _RECOVERIES[incident.kind] if recovered else "This segment is no longer watched."
            return _about(incident, "resolved", why, {"opened_period": incident.opened})
        case findings.LeftAlone(incident):
            summary = _left_alone(incident.segment)
            return Finding("rejected", "segment_not_repairable", summary, incident.segment)
    assert isinstance(found, findings.Unrepaired)
    return _unrepaired(found.best, found.record)


def left_alone(event: Event) -> str | None:
    """Why no repair is tried for this drift, if none is."""
    return _left_alone(event.segment) if event.details.get("left_alone") else None


def won(proposal: Proposal) -> str:
    name, outcome = _method(proposal.challenger), _outcome(proposal.record)
    return f"{name[0].upper()}{name[1:]} won on rows that came after its fit: {outcome}."


def case(proposal: Proposal) -> _Fields:
    """What was tried, on which rows, and why it won."""
    return _trial(proposal.challenger, proposal.record) | {"shift": proposal.shift}


def rolled_back(why: findings.EarlierWon | findings.StopLoss) -> Finding:
    if isinstance(why, findings.EarlierWon):
        summary = (
            f"An earlier calibrator does better than the one in force: {_outcome(why.record)}."
        )
        return Finding("rolled_back", "earlier_did_better", summary, details=_record(why.record))
    summary = (
        "The repairs have done more harm than good since they began, so the calibrator from "
        "before them is back."
    )
    details = {
        "excess_log_loss_nats": why.excess_loss,
        "share_of_recent_log_loss": why.share_of_recent_loss,
    }
    return Finding("rolled_back", "repairs_did_harm", summary, details=details)


def _drift(incident: Incident, measured: Measurement) -> Finding:
    (main, *others), figures = measured.errors, measured.figures
    effective = round(figures.effective_n or figures.n)
    summary = (
        f"{_error_sentence(main)}: {figures.mean_probability:.1%} predicted, "
        f"{figures.observed_rate:.1%} observed on {'' if main.direction.is_offset else 'all of '}"
        f"the latest {figures.n:,} due rows"
        f"{f' (weighted, so effectively {effective:,})' if effective != figures.n else ''}."
    )
    details = {
        **_error(main),
        **_rates(figures),
        "effective_rows": effective,
        "measured_on": {"first_period": measured.first_period, "last_period": measured.last_period},
        "buckets": [
            {"low": b.low, "high": b.high, **_rates(b)} for b in figures.buckets if _off(b)
        ],
        "also": [_error(other) for other in others],
        "left_alone": None if incident.repairable else "segment_not_repairable",
    }
    return _about(incident, "drift", summary, details, main.direction.kind)


def _inverted(incident: Incident, measured: Measurement) -> Finding:
    summary = (
        f"The scores look inverted{_where(incident.segment)}: higher scores go with fewer "
        "positives. Check which class the score is for and how labels are coded. Nothing is "
        "repaired meanwhile."
    )
    return _about(incident, "data_quality", summary, _rates(measured.figures))


def _breach(incident: Incident, reading: LimitReading) -> Finding:
    figure = "ECE" if reading.name == "ece" else "The gap between observed and predicted rates"
    summary = (
        f"{figure} is {reading.value:.4f} on the latest {reading.rows:,} rows, "
        f"beyond its limit of {reading.limit:g}."
    )
    details: _Fields = {"value": reading.value, "limit": reading.limit, "rows": reading.rows}
    return _about(incident, "drift", summary, details, f"{reading.name}_limit")


def _unrepaired(best: Challenger | NoFit, record: TrialRecord) -> Finding:
    if isinstance(best, NoFit):
        why = "; ".join(f"{each.method}: {_reason(each)}" for each in best.passed_over)
        why = why or "the outcomes are all alike, or the score separates them perfectly"
        summary = f"No repair could be fitted: {why}. The calibrator stays."
        return Finding("rejected", "no_fit", summary)
    if record.gain > 0.0 and record.lost_in_region:
        cause, why = "decision_region", "did better overall but worse in the decision region"
    else:
        cause, why = "no_gain", "has not beaten the calibrator in force on later rows"
    summary = f"The best repair, {_method(best)}, {why}. The calibrator stays."
    return Finding("rejected", cause, summary, details=_trial(best, record))


def _about(about: Incident, kind: Kind, summary: str, details: _Fields, cause: str = "") -> Finding:
    cause = cause or about.cause
    return Finding(kind, cause, summary, about.segment, about.key, about.onset, details)


def _left_alone(segment: Segment) -> str:
    columns = " and ".join(column for column, _ in segment)
    return (
        f"Left alone, because the error is confined to {segment_name(segment)}, and moving every"
        f" row would make the others wrong. If probabilities may differ by {columns}, list that"
        " in repair_segments."
    )


def _where(segment: Segment) -> str:
    return f" for {segment_name(segment)}" if segment else ""


def _error_sentence(error: Estimate) -> str:
    direction, (size, low, high) = error.direction, error.reported
    if direction.kind == "slope":
        how = "extreme" if size < 1 else "timid"
        return f"Probabilities are too {how}, with a slope of {size:.2f} ({low:.2f} to {high:.2f})"
    where = _where(direction.segment)
    if not direction.is_offset:
        where = f" from {expit(direction.low):.1%} to {expit(direction.high):.1%}"
        where += ", the decision region," * (direction.kind == "decision_region")
    how, low, high = ("low", low, high) if size > 0 else ("high", -high, -low)
    return (
        f"Probabilities{where} are too {how} by {abs(size):.2f} log-odds ({low:.2f} to {high:.2f})"
    )


def _error(error: Estimate) -> _Fields:
    direction, (size, *interval) = error.direction, error.reported
    found: _Fields = {
        "change": "base_rate" if direction.is_offset else "shape",
        "size": size,
        "interval": interval,
        "unit": "slope" if direction.kind == "slope" else "log_odds",
    }
    if direction.kind in ("bucket", "decision_region"):
        found["between"] = expit([direction.low, direction.high]).round(6).tolist()
    return found


def _rates(of: Figures | Bucket) -> _Fields:
    rates = {"mean_probability": of.mean_probability, "observed_rate": of.observed_rate}
    return {"rows": of.n, **rates}


def _off(bucket: Bucket) -> bool:
    low, mean, high = bucket.observed_low, bucket.mean_probability, bucket.observed_high
    return not (low is None or mean is None or high is None or low <= mean <= high)


def _trial(challenger: Challenger, record: TrialRecord) -> _Fields:
    return {
        "method": challenger.method,
        **_record(record),
        "fitted_on": _rows(challenger),
        "passed_over": {method: _reason(why) for method, why in challenger.passed_over.items()},
    }


def _record(record: TrialRecord) -> _Fields:
    if not record.rows:
        return {"tested_on": None}
    return {
        "gain": (record.loss_in_force - record.loss) / record.rows,
        "evidence_nats": record.gain,
        "decision_region_nats": record.region_gain,
        "log_loss_before": record.loss_in_force / record.rows,
        "log_loss_after": record.loss / record.rows,
        "tested_on": _rows(record),
    }


def _rows(of: Challenger | TrialRecord) -> _Fields | None:
    span = {"first_period": of.first_period, "last_period": of.last_period}
    return {**span, "rows": round(of.rows)} if of.rows else None


def _reason(why: PassedOver | str) -> str:
    return why if isinstance(why, str) else _REASONS[why.reason].format(why.nats)


def _method(challenger: Challenger) -> str:
    first, *others = (_METHODS[method] for method in challenger.method.split("+"))
    return f"{first} with {' and '.join(others)}" if others else first


def _outcome(record: TrialRecord) -> str:
    before, after = record.loss_in_force / record.rows, record.loss / record.rows
    return f"log loss {after:.4f} against {before:.4f} on {record.rows:,.0f} rows"
