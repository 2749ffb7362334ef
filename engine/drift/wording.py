"""Findings in words and figures."""

from dataclasses import replace
from typing import Any

import numpy as np

from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.likelihood import residuals
from calwatch.engine.drift.limits import Reading
from calwatch.engine.drift.measurement import Sample
from calwatch.engine.drift.regression import Estimate
from calwatch.engine.drift.window import inside
from calwatch.engine.findings import Finding
from calwatch.engine.logodds import Floats, expit
from calwatch.engine.sums import MISSING, Segment, Sums


def name(segment: Segment) -> str:
    return " and ".join(f"{c} = {'(missing)' if v == MISSING else v}" for c, v in segment)


def drift(incident: Incident, errors: tuple[Estimate, ...], sample: Sample) -> Finding:
    member = inside(sample.window.sums, incident.segment) > 0
    sums, log_odds = sample.window.sums.where(member), sample.log_odds[member]
    rates, main = _rates(sums, log_odds), _size(errors[0])
    where = f" for {name(incident.segment)}" if incident.segment else ""
    summary = (
        f"{_sentence(errors[0], where)}: {rates['mean_probability']:.1%} predicted, "
        f"{rates['observed_rate']:.1%} observed on {'all of ' * (main['change'] == 'shape')}"
        f"the latest {rates['rows']:,} due rows."
    )
    details = {
        **main,
        **rates,
        "measured_on": {"first_period": sample.window.first, "last_period": sample.window.last},
        "buckets": _buckets(sums, log_odds),
        "also": [_size(term) for term in errors[1:]],
        "left_alone": None if incident.repairable else "segment_not_repairable",
    }
    return replace(_opening(incident, summary, details), cause=errors[0].direction.kind)


def inverted(incident: Incident, sample: Sample) -> Finding:
    member = inside(sample.window.sums, incident.segment) > 0
    where = f" for {name(incident.segment)}" if incident.segment else ""
    summary = (
        f"The scores look inverted{where}: higher scores go with fewer positives. Check which "
        "class the score is for and how labels are coded. Nothing is repaired meanwhile."
    )
    rates = _rates(sample.window.sums.where(member), sample.log_odds[member])
    return _opening(incident, summary, rates)


def breach(incident: Incident, reading: Reading) -> Finding:
    figure = "ECE" if reading.name == "ece" else "The gap between observed and predicted rates"
    summary = (
        f"{figure} is {reading.value:.4f} on the latest {reading.rows:,} rows, "
        f"beyond its limit of {reading.limit:g}."
    )
    details = {"value": reading.value, "limit": reading.limit, "rows": reading.rows}
    return _opening(incident, summary, details)


def unrepairable(incident: Incident) -> Finding:
    columns = " and ".join(column for column, _ in incident.segment)
    summary = (
        f"No repair was tried: the error is confined to {name(incident.segment)}, and moving "
        f"every row would make the others wrong. If probabilities may differ by {columns}, "
        "list that in repair_segments."
    )
    return Finding("rejected", "segment_not_repairable", summary, incident.segment)


def _opening(incident: Incident, summary: str, details: dict[str, Any]) -> Finding:
    return Finding(
        "data_quality" if incident.kind == "inverted" else "drift",
        incident.cause,
        summary,
        incident.segment,
        incident.key,
        incident.onset,
        details,
    )


def _size(term: Estimate) -> dict[str, Any]:
    direction = term.direction
    values = term.size + term.error * np.array([0.0, -1.96, 1.96])
    size, *interval = (
        1 + values / direction.spread if direction.kind == "slope" else values
    ).tolist()
    found = {
        "change": "base_rate" if direction.kind in ("base_rate", "segment") else "shape",
        "size": size,
        "interval": interval,
        "unit": "slope" if direction.kind == "slope" else "log_odds",
    }
    if direction.kind in ("bucket", "decision_region"):
        found["between"] = expit([direction.low, direction.high]).round(6).tolist()
    return found


def _sentence(term: Estimate, where: str) -> str:
    found = _size(term)
    size, (low, high) = found["size"], found["interval"]
    if term.direction.kind == "slope":
        how = "extreme" if size < 1 else "timid"
        return f"Probabilities are too {how}, with a slope of {size:.2f} ({low:.2f} to {high:.2f})"
    if "between" in found:
        where = " from {:.1%} to {:.1%}".format(*found["between"])
        where += ", the decision region," * (term.direction.kind == "decision_region")
    low, high = (low, high) if size > 0 else (-high, -low)
    return (
        f"Probabilities{where} are too {'low' if size > 0 else 'high'} by {abs(size):.2f} "
        f"log-odds ({low:.2f} to {high:.2f})"
    )


def _rates(sums: Sums, log_odds: Floats) -> dict[str, Any]:
    rows = float(sums.rows.sum())
    return {
        "rows": round(rows),
        "mean_probability": float(sums.rows @ expit(log_odds)) / rows,
        "observed_rate": float(sums.positives.sum()) / rows,
    }


def _buckets(sums: Sums, log_odds: Floats) -> list[dict[str, Any]]:
    """The tenths of the rows, by probability, that are off by over two standard errors."""
    edges = np.quantile(log_odds, np.arange(1, 10) / 10, weights=sums.rows, method="inverted_cdf")
    bucket = np.searchsorted(edges, log_odds, side="right")
    surplus, information = (np.bincount(bucket, each) for each in residuals(sums, log_odds))
    found = []
    for i in np.flatnonzero(surplus**2 > 4.0 * information).tolist():
        low, high = expit(np.array([-np.inf, *edges, np.inf])[i : i + 2]).tolist()
        rates = _rates(sums.where(bucket == i), log_odds[bucket == i])
        found.append({"low": low, "high": high, **rates})
    return found
