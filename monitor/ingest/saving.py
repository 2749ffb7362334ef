"""Writing an intake to the store: rows, roll-ups and counts, in the caller's transaction."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import sub

from sqlalchemy import Connection

from calwatch.ingest import label_feed
from calwatch.ingest.delta import delta, shelve
from calwatch.ingest.intake import Intake
from calwatch.ingest.readings import Readings
from calwatch.ingest.rereading import clear_mended, drop_misnamed
from calwatch.ingest.retired import drop_retired
from calwatch.ingest.slices import slices
from calwatch.rollups.pieces import Piece
from calwatch.store import bulk, models, rollups, set_aside
from calwatch.store.models import ModelRecord
from calwatch.tables.sql import first_row, literal

_CHANGE = {"merged": 1, "stored": -1}
_PIECES_AHEAD = 16
_CORRECTIONS = "SELECT count(*) FROM stored s JOIN merged m USING (id) WHERE s.label <> m.label"


@dataclass(frozen=True)
class Receipt:
    """What an intake added. Rows that were already stored are not counted."""

    predictions: int
    labels: int
    corrections: int
    set_aside: int


def save(
    connection: Connection, intake: Intake, record: ModelRecord, now: int, list_refused: bool = True
) -> Receipt:
    """Without `list_refused`, the bad rows are left to the caller."""
    readings = Readings.of(record, intake.model.reading)
    before = record = drop_misnamed(connection, intake, record, readings)
    corrections = 0
    for more in slices(intake):
        drop_retired(connection, intake, before)
        _recall(connection, intake, before)
        intake.merge(readings)
        # The workspace sums up while the store writes: neither holds the GIL for long.
        with ThreadPoolExecutor(1) as beside:
            summing = beside.submit(_sum_up, intake, record, more, now)
            _write(connection, intake, before)
        record, corrected, pieces = summing.result()
        corrections += corrected
    rollups.add_delta(connection, record.name, pieces)
    models.update(
        connection,
        record.name,
        vocabulary=record.vocabulary,
        generation=record.generation,
        predictions=record.predictions,
        labels=record.labels,
        unmatched=record.unmatched,
        latest_labels=record.latest_labels,
        labels_to=label_feed.reached(record.latest_labels),
        wake_at=None,
    )
    refused = save_refused(connection, intake, record.name, now) if list_refused else 0
    added = record.predictions - before.predictions, record.labels - before.labels
    return Receipt(*added, corrections, refused)


def save_refused(connection: Connection, intake: Intake, model: str, now: int) -> int:
    """Bring the set-aside list up to date, and say how many rows are new to it."""
    batches = intake.set_aside(bulk.BATCH // 10)
    refused = sum(set_aside.add(connection, model, rows, now) for rows in batches)
    clear_mended(connection, intake, model)
    return refused


def _recall(connection: Connection, intake: Intake, record: ModelRecord) -> None:
    if record.predictions or record.labels:
        for ids in intake.ids(bulk.BATCH):
            intake.recall(bulk.fetch(connection, record.number, ids))


def _write(connection: Connection, intake: Intake, record: ModelRecord) -> None:
    for rows in intake.stream(_as_stored(intake), bulk.BATCH):
        bulk.put(connection, record.number, rows)


def _sum_up(
    intake: Intake, record: ModelRecord, more: bool, now: int
) -> tuple[ModelRecord, int, Iterator[Piece]]:
    """A slice's counts and corrected labels. The last slice brings the roll-ups of them all."""
    record, corrected = _counted(record, intake, now), first_row(intake.db, _CORRECTIONS)[0]
    if more:
        shelve(intake, _CHANGE)
        return record, corrected, iter(())
    vocabulary, pieces = delta(intake, record.vocabulary, _CHANGE)
    ready = list(islice(pieces, _PIECES_AHEAD))
    return replace(record, vocabulary=vocabulary), corrected, chain(ready, pieces)


def _counted(record: ModelRecord, intake: Intake, now: int) -> ModelRecord:
    predictions, labels, unmatched = map(sub, intake.counts("merged"), intake.counts("stored"))
    # A label with no time of its own stands for its prediction's due time.
    new_labels = f"""
        SELECT coalesce(labelled_at, coalesce(anchor, ts) + {intake.layout.maturity})
        FROM merged m ANTI JOIN stored s ON s.id = m.id AND s.score NOT NULL AND s.label NOT NULL
            AND s.labelled_at IS NOT DISTINCT FROM m.labelled_at
        WHERE score NOT NULL AND label NOT NULL
            AND coalesce(labelled_at, anchor, ts) <= {now + label_feed.CLOCK_SKEW}
        ORDER BY 1 DESC LIMIT {label_feed.WITNESSES}"""
    times = [at for (at,) in intake.db.execute(new_labels).fetchall()]
    return replace(
        record,
        generation=record.generation + _rewrites_history(record, intake),
        predictions=record.predictions + predictions,
        labels=record.labels + labels,
        unmatched=record.unmatched + unmatched,
        latest_labels=label_feed.latest([*record.latest_labels, *times]),
    )


def _rewrites_history(record: ModelRecord, intake: Intake) -> bool:
    """Whether rows that have been judged were filled in, or read again under other settings."""
    if record.closed is None:
        return False

    def differ(*names: str) -> str:
        return " OR ".join(f"s.{name} IS DISTINCT FROM m.{name}" for name in names)

    closed = intake.model.period.end(record.closed)
    was_due = f"coalesce(m.anchor, m.ts) + {intake.layout.maturity} < {closed}"
    query = f"""
        SELECT 1 FROM stored s JOIN merged m USING (id)
        WHERE s.score NOT NULL AND least(s.ts, m.ts) < {closed} AND (
            {differ("ts", "score", "version", "anchor")}
            OR {was_due} AND ({differ("observable", *intake.layout.cell)})
            OR {was_due} AND s.label NOT NULL AND s.label IS DISTINCT FROM m.label
                AND (m.label IS NULL OR s.label_reading <> m.label_reading))
        LIMIT 1"""
    return bool(first_row(intake.db, query))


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
            label, labelled_at, to_json(earlier)::VARCHAR AS earlier,
            nullif(reading, 0) AS reading, nullif(label_reading, 0) AS label_reading, was_stored
        FROM merged ORDER BY id"""
