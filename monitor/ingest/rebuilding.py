"""Opening a model's place in the store, and rebuilding it when its settings have changed."""

from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.engine.findings import Finding
from calwatch.errors import RefusedError
from calwatch.ingest.delta import delta, shelve
from calwatch.ingest.intake import MEMORY, Intake
from calwatch.ingest.notices import tell
from calwatch.ingest.readings import Readings
from calwatch.ingest.slices import SLICE_ROWS
from calwatch.ingest.sources.visits import Notice
from calwatch.rollups.layout import Layout
from calwatch.store import Store, bulk, marks, models, retention, rollups, shares
from calwatch.store.models import ModelRecord
from calwatch.tables import workspace

REBUILD = "Nothing was changed. Put the settings back, or see `calwatch rebuild`"


def open_model(connection: Connection, model: Model) -> ModelRecord:
    """The model's record, with roll-ups that fit its present settings."""
    layout = Layout.of(model).to_dict()
    record = models.find(connection, model.name) or models.create(connection, model.name, layout)
    if len(readings := Readings.of(record, model.reading).history) > len(record.readings):
        record = replace(record, readings=readings)
        models.update(connection, model.name, readings=readings)
    if record.layout == layout:
        return record
    if model.warehouse:
        raise RefusedError(f"models.{model.name}: its settings have changed; run a cycle first")
    if absent := rows_not_stored(connection, record):
        raise RefusedError(
            f"models.{model.name}: the new settings need new roll-ups, but {absent:,} of the"
            f" predictions in the present ones are not in the store. {REBUILD}"
        )
    return rebuild(connection, model, record)


def rows_not_stored(connection: Connection, record: ModelRecord) -> int:
    """The predictions in the roll-ups that retention has removed, or that lie in a warehouse."""
    return retention.count(connection, record.number) + shares.totals(connection, record.name)[0]


def rebuild(connection: Connection, model: Model, record: ModelRecord) -> ModelRecord:
    """Roll up the stored rows afresh. Any others count again once their source is read again."""
    if model.warehouse or rows_not_stored(connection, record):
        retention.forget(connection, record.number)
        shares.clear(connection, model.name)
        marks.clear(connection, model.name)
    rollups.clear(connection, model.name)
    if record.layout["anchor"] != model.maturity.column:
        bulk.forget_anchors(connection, record.number)
    with workspace(MEMORY) as db:
        intake = Intake(db, model)
        counts = np.zeros(3, int)
        for rows in () if model.warehouse else bulk.scan(connection, record.number):
            intake.recall(rows)
            if sum(intake.counts("stored")) > SLICE_ROWS:
                counts += intake.counts("stored")
                shelve(intake, {"stored": 1})
                intake.clear()
        vocabulary, pieces = delta(intake, {}, {"stored": 1})
        rollups.add_delta(connection, model.name, pieces)
        predictions, labels, unmatched = (counts + intake.counts("stored")).tolist()
    rebuilt = replace(
        record,
        layout=intake.layout.to_dict(),
        vocabulary=vocabulary,
        generation=record.generation + 1,
        predictions=predictions,
        labels=labels,
        unmatched=unmatched,
        closed=None,
        wake_at=None,
    )
    models.update(connection, **vars(rebuilt))
    return rebuilt


def rebuild_on_request(
    store: Store, config: Config, model: Model, drop_history: bool, reread: bool, now: int
) -> list[Event]:
    with store.write(model.name) as connection:
        if (record := models.find(connection, model.name)) is None:
            raise RefusedError(f"the store has nothing of {model.name} to rebuild")
        absent = record.predictions if model.warehouse else rows_not_stored(connection, record)
        loss = (
            f"{absent:,} of {record.predictions:,} predictions cannot be rolled up from the store."
            " The next cycle reads the files and tables again, which brings back those that are"
            " still there; the others are gone from the figures. Events, calibrators and"
            " certificates stay."
        )
        if absent and not drop_history:
            raise RefusedError(
                f"nothing was changed. {loss} Make a backup, and pass --drop-history"
            )
        rebuild(connection, model, record)
        if reread:
            marks.clear(connection, model.name)
        summary, details = f"The roll-ups were rebuilt on request. {loss}", {"rows": absent}
        finding = Finding("data_quality", "history_dropped", summary, details=details)
        notices = [Notice(finding, record.generation)] if absent else []
        return tell(connection, config, model, notices, now)
