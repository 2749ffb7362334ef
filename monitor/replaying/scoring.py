"""Each prediction of a replay under the calibrator that was in force at its timestamp."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Column
from calwatch.ingest.intake import Intake
from calwatch.judging.dossier import Dossier
from calwatch.rollups.pieces import codes

_NO_OUTCOME = -1


@dataclass(frozen=True)
class Scored:
    """Parallel arrays, in order of time."""

    ids: pa.Array
    score: Floats
    probability: Floats
    outcome: Floats
    """1 or 0, and negative where it was never known."""
    labels: int

    def log_loss(self, probability: Floats) -> float | None:
        known = self.outcome != _NO_OUTCOME
        of_outcome = np.where(self.outcome == 1, probability, 1 - probability)[known]
        floored = np.maximum(of_outcome, np.finfo(float).eps)
        return float(-np.log(floored).mean()) if known.any() else None


def score_rows(intake: Intake, dossier: Dossier, until: int) -> Scored:
    layout = intake.layout
    used = {column for entry in dossier.entries for column in entry.calibrator.offsets}
    cell = {
        name: key for name, key in zip(layout.segments, layout.cell, strict=True) if name in used
    }
    due = f"coalesce(anchor, ts) + {layout.maturity} <= {until}"
    silence = f"CASE WHEN {due} THEN 0 END" if dossier.model.unlabelled == "negative" else "NULL"
    outcome = f"CASE WHEN observable THEN coalesce(label, {silence}) END"
    table = intake.db.sql(f"""
        SELECT id, ts, score, version, {"".join(f"{key}, " for key in cell.values())}
            (label NOT NULL)::TINYINT AS labelled,
            coalesce({outcome}, {_NO_OUTCOME})::DOUBLE AS outcome
        FROM merged WHERE score NOT NULL ORDER BY ts, id""").to_arrow_table()
    rows = {name: table[name].combine_chunks() for name in table.column_names}
    ts, score = np.from_dlpack(rows["ts"]), np.from_dlpack(rows["score"])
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
    labels = int(np.from_dlpack(rows["labelled"]).sum())
    return Scored(rows["id"], score, probability, np.from_dlpack(rows["outcome"]), labels)
