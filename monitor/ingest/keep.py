"""Writing an intake to the store: rows, roll-ups and counts, in the caller's transaction."""

from dataclasses import dataclass

from sqlalchemy import Connection

from calwatch.files.sql import first_row, literal
from calwatch.ingest.delta import delta
from calwatch.ingest.intake import Intake
from calwatch.ingest.retired import drop_retired
from calwatch.store import bulk, models, rollups, set_aside
from calwatch.store.models import Account


@dataclass(frozen=True)
class Receipt:
    """What an intake added. Rows that were already stored are not counted."""

    predictions: int
    labels: int
    corrections: int
    set_aside: int


def keep(
    connection: Connection, intake: Intake, account: Account, now: int, again: bool = False
) -> Receipt:
    """`again` is for rows that were set aside: those that are still bad are on the list already."""
    drop_retired(connection, intake, account)
    if account.predictions or account.labels:
        for ids in intake.ids(bulk.BATCH):
            intake.recall(bulk.fetch(connection, account.number, ids))
    intake.merge()
    vocabulary, pieces = delta(intake, account.vocabulary, {"merged": 1, "stored": -1})
    rollups.add_delta(connection, account.name, pieces)
    for rows in intake.stream(_as_stored(intake), bulk.BATCH):
        stored = rows["id"].filter(rows["was_stored"]).to_pylist()
        bulk.put(connection, account.number, rows, stored)
    batches = () if again else intake.set_aside(bulk.BATCH // 10)
    refused = sum(set_aside.add(connection, account.name, rows, now) for rows in batches)

    counts = "count(score), count(label), count(*) - count(score)"
    after = first_row(intake.db, f"SELECT {counts} FROM merged")
    before = first_row(intake.db, f"SELECT {counts} FROM stored")
    predictions, labels, unmatched = (a - b for a, b in zip(after, before, strict=True))
    (corrections,) = first_row(
        intake.db, "SELECT count(*) FROM stored s JOIN merged m USING (id) WHERE s.label <> m.label"
    )
    (labels_to,) = first_row(
        intake.db,
        f"""
        SELECT max(coalesce(labelled_at, coalesce(anchor, ts) + {intake.layout.maturity}))
        FROM merged WHERE score NOT NULL AND label NOT NULL""",
    )
    models.update(
        connection,
        account.name,
        vocabulary=vocabulary,
        predictions=account.predictions + predictions,
        labels=account.labels + labels,
        unmatched=account.unmatched + unmatched,
        set_aside=account.set_aside + refused,
        labels_to=max(labels_to or 0, account.labels_to or 0) or None,
        wake_at=None,
    )
    return Receipt(predictions, labels, corrections, refused)


def _as_stored(intake: Intake) -> str:
    """The merged rows in the store's columns, sorted so that they fill its index in order."""
    named = zip(intake.layout.segments, intake.layout.cell, strict=True)
    cell = f"json_object({', '.join(f'{literal(name)}, {key}' for name, key in named)})"
    # Patching keeps the values of columns that are not watched at present.
    segments = f"""CASE WHEN segments NOT NULL THEN json_merge_patch(segments, {cell})
        WHEN score NOT NULL AND {len(intake.layout.cell)} > 0 THEN {cell} END"""
    return f"""
        SELECT id, ts, score, nullif(version, '') AS version, ({segments})::VARCHAR AS segments,
            anchor, amount, served, CASE WHEN NOT observable THEN 1 END AS blocked,
            label, labelled_at, to_json(earlier)::VARCHAR AS earlier, was_stored
        FROM merged ORDER BY id"""
