"""Each prediction of a replay under the calibrator that was in force at its timestamp."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calwatch.core.arrays import codes
from calwatch.decisions.dossier import Dossier
from calwatch.engine import money
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Column
from calwatch.ingest.intake import Intake
from calwatch.ingest.warehouse.entries import Entries
from calwatch.rollups.layout import LOGIT_UNIT, NEVER, Layout

_NO_OUTCOME = -1


@dataclass(frozen=True)
class Scored:
    """Parallel arrays, in order of time."""

    ids: pa.Array | None
    """None in warehouse mode, where each entry stands for the `weight` rows of a fine bin."""
    score: Floats
    probability: Floats
    outcome: Floats
    """1 or 0, and negative where it was never known."""
    predictions: int
    labels: int
    weight: Floats | None = None
    amount: Floats | None = None

    def saving(self, rule: money.Rule) -> money.Effect:
        """Deciding the rows that have an outcome by their probabilities, against their scores."""
        known = self.outcome != _NO_OUTCOME
        amount = None if self.amount is None else self.amount[known]
        return money.effect(
            rule, self.score[known], self.probability[known], self.outcome[known], 1.0, amount
        )

    def log_loss(self, probability: Floats) -> float | None:
        known = self.outcome != _NO_OUTCOME
        of_outcome = np.where(self.outcome == 1, probability, 1 - probability)[known]
        losses = -np.log(np.maximum(of_outcome, np.finfo(float).eps))
        weights = None if self.weight is None else self.weight[known]
        return float(np.average(losses, weights=weights)) if known.any() else None


def score_rows(intake: Intake, dossier: Dossier, until: int) -> Scored:
    layout = intake.layout
    cell = _priced(layout, dossier)
    due = f"coalesce(anchor, ts) + {layout.maturity} <= {until}"
    silence = f"CASE WHEN {due} THEN 0 END" if dossier.model.unlabelled == "negative" else "NULL"
    outcome = f"CASE WHEN observable THEN coalesce(label, {silence}) END"
    table = intake.db.sql(f"""
        SELECT id, ts, score, version, {"".join(f"{key}, " for key in cell.values())}
            (label NOT NULL)::TINYINT AS labelled, coalesce(amount, 'NaN') AS amount,
            coalesce({outcome}, {_NO_OUTCOME})::DOUBLE AS outcome
        FROM merged WHERE score NOT NULL ORDER BY ts, id""").to_arrow_table()
    rows = {name: table[name].combine_chunks() for name in table.column_names}
    score, outcomes = _floats(rows["score"]), _floats(rows["outcome"])
    labels = int(np.from_dlpack(rows["labelled"]).sum())
    probability, amount = _as_served(rows, cell, dossier), _floats(rows["amount"])
    return Scored(rows["id"], score, probability, outcomes, len(score), labels, amount=amount)


def score_bins(entries: Entries, dossier: Dossier, until: int) -> Scored:
    """Calibrators change only between slots, so all rows of an entry were served under one."""
    period, totals = entries.layout.period, entries.totals()
    cell = _priced(entries.layout, dossier)
    keys = "".join(f"{key}, " for key in cell.values())
    known = f"known < {NEVER}"
    if dossier.model.unlabelled == "negative":
        known += f" OR {period.origin} + slot * {period.step} < {until}"
    table = entries.db.sql(f"""
        SELECT * FROM (
            SELECT {period.origin} + predicted * {period.step} AS ts, version, {keys}
                1 / (1 + exp(-sum(logit) / sum(rows) / {LOGIT_UNIT})) AS score,
                unnest([1, 0])::DOUBLE AS outcome,
                unnest([sum(positives), sum(rows) - sum(positives)])::DOUBLE AS weight
            FROM fresh WHERE kind = 'due' AND ({known}) GROUP BY predicted, version, {keys} bin
        ) WHERE weight > 0 ORDER BY ALL""").to_arrow_table()
    rows = {name: table[name].combine_chunks() for name in table.column_names}
    score, outcome, weight = (_floats(rows[name]) for name in ("score", "outcome", "weight"))
    probability = _as_served(rows, cell, dossier)
    return Scored(None, score, probability, outcome, totals.predictions, totals.labels, weight)


def _priced(layout: Layout, dossier: Dossier) -> dict[str, str]:
    """The segment columns that some calibrator has offsets for, each with its key."""
    used = {column for entry in dossier.entries for column in entry.calibrator.offsets}
    named = zip(layout.segments, layout.cell, strict=True)
    return {name: key for name, key in named if name in used}


def _as_served(rows: dict[str, pa.Array], cell: dict[str, str], dossier: Dossier) -> Floats:
    ts, score = np.from_dlpack(rows["ts"]), _floats(rows["score"])
    version, versions = codes(rows["version"])
    columns = {name: codes(rows[key]) for name, key in cell.items()}
    probability = score.copy()
    for code, name in enumerate(versions):
        entries = dossier.history_of(name)
        own = np.flatnonzero(version == code)
        changes = np.searchsorted(ts[own], [entry.since for entry in entries[1:]])
        for entry, span in zip(entries, np.split(own, changes), strict=True):
            within = {column: Column(values, of[span]) for column, (of, values) in columns.items()}
            probability[span] = entry.calibrator.predict_rows(score[span], within)
    return probability


def _floats(array: pa.Array) -> Floats:
    return np.from_dlpack(array).astype(float, copy=False)
