"""Each prediction of a replay under the calibrator that was in force at its timestamp."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calwatch.core.arrays import codes
from calwatch.decisions.model_state import ModelState
from calwatch.engine.logodds import Floats
from calwatch.engine.outcomes import Column, Outcomes
from calwatch.ingest.intake import Intake
from calwatch.ingest.warehouse.entries import Entries
from calwatch.rollups.layout import LOGIT_UNIT, NEVER, Layout

_NO_OUTCOME = -1


@dataclass(frozen=True)
class Scored:
    """A replay's predictions, as they would have been served."""

    outcomes: Outcomes
    """Those whose outcome is known."""
    ids: pa.Array | None
    """Of every prediction, in order of time. None in warehouse mode, which reads bins."""
    probability: Floats
    """In the same order."""
    predictions: int
    labels: int


def score_rows(intake: Intake, state: ModelState, until: int) -> Scored:
    layout = intake.layout
    cell = _priced(layout, state)
    due = f"coalesce(anchor, ts) + {layout.maturity} <= {until}"
    silence = f"CASE WHEN {due} THEN 0 END" if state.model.unlabelled == "negative" else "NULL"
    outcome = f"CASE WHEN observable THEN coalesce(label, {silence}) END"
    table = intake.db.sql(f"""
        SELECT id, ts, score, version, {"".join(f"{key}, " for key in cell.values())}
            (label NOT NULL)::TINYINT AS labelled, coalesce(amount, 'NaN') AS amount,
            coalesce({outcome}, {_NO_OUTCOME})::DOUBLE AS positives
        FROM merged WHERE score NOT NULL ORDER BY ts, id""").to_arrow_table()
    rows = {name: table[name].combine_chunks() for name in table.column_names}
    every = _as_served(rows, cell, state)
    known = every.where(every.positives != _NO_OUTCOME)
    labels = int(np.from_dlpack(rows["labelled"]).sum())
    return Scored(known, rows["id"], every.probability, len(every), labels)


def score_bins(entries: Entries, state: ModelState, until: int) -> Scored:
    """Calibrators change only between slots, so all rows of an entry were served under one."""
    period, totals = entries.layout.period, entries.totals()
    cell = _priced(entries.layout, state)
    keys = "".join(f"{key}, " for key in cell.values())
    known = f"known < {NEVER}"
    if state.model.unlabelled == "negative":
        known += f" OR {period.origin} + slot * {period.step} < {until}"
    table = entries.db.sql(f"""
        SELECT * FROM (
            SELECT {period.origin} + predicted * {period.step} AS ts, version, {keys}
                1 / (1 + exp(-sum(logit) / sum(rows) / {LOGIT_UNIT})) AS score,
                sum(positives)::DOUBLE AS positives, sum(rows)::DOUBLE AS weight
            FROM fresh WHERE kind = 'due' AND ({known}) GROUP BY predicted, version, {keys} bin
        ) WHERE weight > 0 ORDER BY ALL""").to_arrow_table()
    rows = {name: table[name].combine_chunks() for name in table.column_names}
    outcomes = _as_served(rows, cell, state)
    return Scored(outcomes, None, outcomes.probability, totals.predictions, totals.labels)


def _priced(layout: Layout, state: ModelState) -> dict[str, str]:
    """The segment columns that some calibrator has offsets for, each with its key."""
    used = {column for entry in state.entries for column in entry.calibrator.offsets}
    named = zip(layout.segments, layout.cell, strict=True)
    return {name: key for name, key in named if name in used}


def _as_served(rows: dict[str, pa.Array], cell: dict[str, str], state: ModelState) -> Outcomes:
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
    weight, amount = (_floats(rows[key]) if key in rows else None for key in ("weight", "amount"))
    positives = _floats(rows["positives"])
    return Outcomes(score, weight, positives, {}, "probability", probability, amount=amount)


def _floats(array: pa.Array) -> Floats:
    return np.from_dlpack(array).astype(float, copy=False)
