"""Each prediction of a replay under the calibrator that was in force at its timestamp."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from calwatch.core.arrays import codes
from calwatch.core.times import Instant
from calwatch.decisions.model_state import ModelState
from calwatch.engine.logodds import Floats
from calwatch.engine.outcomes import Column, Outcomes
from calwatch.ingest.intake import Intake
from calwatch.ingest.pairs import events, shared_rows
from calwatch.ingest.warehouse.entries import Entries
from calwatch.rollups.layout import LOGIT_UNIT, NEVER, Layout
from calwatch.rollups.weights import PLAIN, SAMPLING_SUMS, SCALE_OF_ONE, WEIGHT_UNIT
from calwatch.tables.sql import first_row

_NO_OUTCOME = -1


@dataclass(frozen=True)
class Scored:
    """A replay's predictions, as they would have been served."""

    outcomes: Outcomes
    """Those whose outcome is known."""
    keys: pa.Table | None
    """Every prediction's id and version, by time. None in warehouse mode, which reads bins."""
    probability: Floats
    """In the same order."""
    predictions: int
    labels: int
    shared: pa.Table | None = None
    """See `pairs.shared_rows`."""

    @property
    def ids(self) -> pa.ChunkedArray | None:
        return None if self.keys is None else self.keys["id"]


def score_rows(intake: Intake, state: ModelState, until: Instant) -> Scored:
    cell = _priced(intake.layout, state)
    plain = "SELECT bool_and(trials = 1), bool_and(sample_weight = 1) FROM merged"
    single, unweighted = first_row(intake.db, plain)
    sizes = [] if single and unweighted else ["trials", "sample_weight"]
    outcome = f"coalesce(if(sample_weight > 0, {events(intake, until)}, NULL), {_NO_OUTCOME})"
    table = intake.db.sql(f"""
        SELECT {", ".join(["id, ts, score, version", *cell.values(), *sizes])},
            coalesce(amount, 'NaN') AS amount, {outcome}::DOUBLE AS positives
        FROM merged WHERE score NOT NULL ORDER BY ts, id, place""").to_arrow_table()
    every = _as_served(table, cell, state)
    has_outcome = every.positives != _NO_OUTCOME
    if sizes:
        trials, weight = (_floats(table[name].combine_chunks()) for name in sizes)
        every = every.counting(trials, every.positives, None if unweighted else weight)
    known = every.where(has_outcome)
    predictions, labels, unmatched = intake.counts("merged")
    keys, shared = table.select(["id", "version"]), shared_rows(intake, until)
    return Scored(known, keys, every.probability, predictions, labels - unmatched, shared)


def score_bins(entries: Entries, state: ModelState, until: Instant) -> Scored:
    """Calibrators change only between slots, so all rows of an entry were served under one."""
    period, totals = entries.layout.period, entries.totals()
    cell = _priced(entries.layout, state)
    keys = "".join(f"{key}, " for key in cell.values())
    known = f"known < {NEVER}"
    if state.model.unlabelled == "negative":
        known += f" OR {period.origin} + slot * {period.step} < {until}"
    power = f"if(scale = {PLAIN}, 1, 2.0 ^ (scale - {SCALE_OF_ONE}))"
    sampling = f"""sum(if(scale = {PLAIN}, rows, count))::DOUBLE AS count,
        sum(if(scale = {PLAIN}, rows, squares * unit * power)) AS squares,
        sum(if(scale = {PLAIN}, positives, positive_squares * unit * power)) AS positive_squares,"""
    weighted = first_row(entries.db, f"FROM fresh WHERE scale <> {PLAIN} LIMIT 1")
    table = entries.db.sql(f"""
        SELECT * FROM (
            SELECT {period.origin} + predicted * {period.step} AS ts, version, {keys}
                1 / (1 + exp(-sum(logit * power) / sum(rows * unit) / {LOGIT_UNIT})) AS score,
                {sampling if weighted else ""}
                sum(positives * unit) AS positives, sum(rows * unit) AS weight
            FROM (SELECT *, {power} AS power,
                if(scale = {PLAIN}, 1, power / {WEIGHT_UNIT}) AS unit FROM fresh)
            WHERE kind = 'due' AND ({known}) GROUP BY predicted, version, {keys} bin
        ) WHERE weight > 0 ORDER BY ALL""").to_arrow_table()
    outcomes = _as_served(table, cell, state)
    return Scored(outcomes, None, outcomes.probability, totals.predictions, totals.labels)


def _priced(layout: Layout, state: ModelState) -> dict[str, str]:
    """The segment columns that some calibrator has offsets for, each with its key."""
    used = {column for entry in state.entries for column in entry.calibrator.offsets}
    named = zip(layout.segments, layout.cell, strict=True)
    return {name: key for name, key in named if name in used}


def _as_served(table: pa.Table, cell: dict[str, str], state: ModelState) -> Outcomes:
    rows = {name: table[name].combine_chunks() for name in table.column_names if name != "id"}
    ts, score = np.from_dlpack(rows["ts"]), _floats(rows["score"])
    version, versions = codes(rows["version"])
    columns = {name: codes(rows[key]) for name, key in cell.items()}
    probability = score.copy()
    for code, name in enumerate(versions):
        entries = state.history_of(name)
        own = np.flatnonzero(version == code)
        changes = np.searchsorted(ts[own], [entry.since for entry in entries[1:]])
        for entry, span in zip(entries, np.split(own, changes), strict=True):
            within = {column: Column(values, of[span]) for column, (of, values) in columns.items()}
            probability[span] = entry.calibrator.predict_rows(score[span], within)
    optional = ("weight", "amount", *SAMPLING_SUMS)
    given: dict[str, Any] = {name: _floats(rows[name]) for name in optional if name in rows}
    plain = Outcomes(score, None, _floats(rows["positives"]), {}, "probability", probability)
    return replace(plain, **given)


def _floats(array: pa.Array) -> Floats:
    return np.from_dlpack(array).astype(float, copy=False)
