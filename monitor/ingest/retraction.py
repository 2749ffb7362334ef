"""Taking back what one line said, from the rows, the roll-ups and the counts."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from sqlalchemy import Connection

from calwatch.config import Model
from calwatch.ingest.delta import delta
from calwatch.ingest.intake import Intake
from calwatch.store import bulk, models, rollups
from calwatch.store.models import ModelRecord
from calwatch.store.schema import predictions
from calwatch.tables import workspace

Statement = Sequence[Any]
"""A label's timestamp, or None, and the label."""

_OF_THE_LABEL = ("id", "label", "labelled_at", "earlier", "label_reading")


@dataclass(frozen=True)
class Claim:
    id: str
    prediction: bool
    """Whether the id's prediction is this line's."""
    label: Statement | None
    former: Sequence[Statement]
    """The id's labels before this line, in order of arrival."""


def retract(connection: Connection, model: Model, record: ModelRecord, claim: Claim) -> None:
    """What others have said of the id since then stands."""
    if not (old := stored_row(connection, record, claim.id)):
        return
    new = {k: v if k in _OF_THE_LABEL or not claim.prediction else None for k, v in old.items()}
    if claim.label:
        new |= _label_columns(_without(claim.label, statements_of(old), claim.former))
    mine = predictions.c.model == record.number, predictions.c.id == claim.id
    connection.execute(predictions.delete().where(*mine))
    if new["score"] is not None or new["label"] is not None:
        connection.execute(predictions.insert(), {"model": record.number, **new})
    for row, weight in ((old, -1), (new, 1)):
        with workspace() as db:
            intake = Intake(db, model)
            intake.recall(pa.RecordBatch.from_pylist([row], bulk.SCHEMA))
            _, pieces = delta(intake, record.vocabulary, {"stored": weight})
            rollups.add_delta(connection, model.name, pieces)
    before, after = _counts(old), _counts(new)
    counts = {name: getattr(record, name) + after[name] - before[name] for name in before}
    models.update(connection, model.name, wake_at=None, **counts)


def stored_row(connection: Connection, record: ModelRecord, id_: str) -> dict[str, Any] | None:
    return next(iter(bulk.fetch(connection, record.number, [id_]).to_pylist()), None)


def statements_of(row: dict[str, Any]) -> list[Statement]:
    latest = [] if row["label"] is None else [(row["labelled_at"], row["label"])]
    return [*json.loads(row["earlier"] or "[]"), *latest]


def _without(
    stated: Statement, present: Iterable[Statement], former: Sequence[Statement]
) -> dict[int, int]:
    """Labels by time, -1 for none. One without a time took the latest of those before it."""
    before: dict[int, int] = {}
    for at, label in former:
        before[max(before, default=-1) if at is None else at] = label
    now = {-1 if at is None else at: label for at, label in present}
    at = max(before, default=-1) if stated[0] is None else stated[0]
    if now.get(at) == stated[1]:
        del now[at]
    return before | now


def _label_columns(labels: dict[int, int]) -> dict[str, Any]:
    told = [[None if at < 0 else at, labels[at]] for at in sorted(labels)]
    *rest, (labelled_at, label) = told or [[None, None]]
    earlier = [pair for i, pair in enumerate(rest) if i == 0 or pair[1] != rest[i - 1][1]]
    text = json.dumps(earlier, separators=(",", ":")) if earlier else None
    return {"label": label, "labelled_at": labelled_at, "earlier": text}


def _counts(row: dict[str, Any]) -> dict[str, int]:
    scored, labelled = row["score"] is not None, row["label"] is not None
    return {"predictions": scored, "labels": labelled, "unmatched": labelled and not scored}
