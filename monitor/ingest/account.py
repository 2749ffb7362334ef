"""Opening a model's place in the store, and rebuilding it when its settings have changed."""

from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from calwatch.config import Model
from calwatch.errors import RefusedError
from calwatch.ingest.delta import delta, shelve
from calwatch.ingest.intake import Intake
from calwatch.ingest.readings import Readings
from calwatch.ingest.slices import SLICE_ROWS
from calwatch.rollups.layout import Layout
from calwatch.store import bulk, marks, models, retention, rollups, shares
from calwatch.store.models import Account
from calwatch.tables import workspace

MEMORY = "160MB"
"""What DuckDB may hold during ingest; the rest spills to the temporary folder."""

REBUILD = "Nothing was changed. Put the settings back, or see `calwatch rebuild`"


def open_account(connection: Connection, model: Model) -> Account:
    """The model's account, with roll-ups that fit its present settings."""
    layout = Layout.of(model).to_dict()
    account = models.find(connection, model.name) or models.create(connection, model.name, layout)
    if len(readings := Readings.of(account, model.reading).history) > len(account.readings):
        account = replace(account, readings=readings)
        models.update(connection, model.name, readings=readings)
    if account.layout == layout:
        return account
    if model.warehouse:
        raise RefusedError(f"models.{model.name}: its settings have changed; run a cycle first")
    if absent := rows_not_stored(connection, account):
        raise RefusedError(
            f"models.{model.name}: the new settings need new roll-ups, but {absent:,} of the"
            f" predictions in the present ones are not in the store. {REBUILD}"
        )
    return rebuild(connection, model, account)


def rows_not_stored(connection: Connection, account: Account) -> int:
    """The predictions in the roll-ups that retention has removed, or that lie in a warehouse."""
    return retention.count(connection, account.number) + shares.totals(connection, account.name)[0]


def rebuild(connection: Connection, model: Model, account: Account) -> Account:
    """Roll up the stored rows afresh. Any others count again once their source is read again."""
    if model.warehouse or rows_not_stored(connection, account):
        retention.forget(connection, account.number)
        shares.clear(connection, model.name)
        marks.clear(connection, model.name)
    rollups.clear(connection, model.name)
    if account.layout["anchor"] != model.maturity.column:
        bulk.forget_anchors(connection, account.number)
    with workspace(MEMORY) as db:
        intake = Intake(db, model)
        counts = np.zeros(3, int)
        for rows in () if model.warehouse else bulk.scan(connection, account.number):
            intake.recall(rows)
            if sum(intake.counts("stored")) > SLICE_ROWS:
                counts += intake.counts("stored")
                shelve(intake, {"stored": 1})
                intake.clear()
        vocabulary, pieces = delta(intake, {}, {"stored": 1})
        rollups.add_delta(connection, model.name, pieces)
        predictions, labels, unmatched = (counts + intake.counts("stored")).tolist()
    rebuilt = replace(
        account,
        layout=intake.layout.to_dict(),
        vocabulary=vocabulary,
        generation=account.generation + 1,
        predictions=predictions,
        labels=labels,
        unmatched=unmatched,
        closed=None,
        wake_at=None,
    )
    models.update(connection, **vars(rebuilt))
    return rebuilt
