"""Opening a model's place in the store, and rebuilding it when its settings have changed."""

from dataclasses import replace

from sqlalchemy import Connection

from calwatch.config import Model
from calwatch.files import workspace
from calwatch.ingest.delta import delta
from calwatch.ingest.intake import Intake
from calwatch.rollups.layout import Layout
from calwatch.store import bulk, models, rollups
from calwatch.store.models import Account

MEMORY = "200MB"
"""What DuckDB may hold during ingest; the rest spills to the temporary folder."""


def open_account(connection: Connection, model: Model) -> Account:
    """The model's account, with roll-ups that fit its present settings."""
    layout = Layout.of(model).to_dict()
    account = models.find(connection, model.name) or models.create(connection, model.name, layout)
    return account if account.layout == layout else _rebuild(connection, model, account)


def _rebuild(connection: Connection, model: Model, account: Account) -> Account:
    rollups.clear(connection, model.name)
    if account.layout["anchor"] != model.maturity.column:
        bulk.forget_anchors(connection, account.number)
    with workspace(MEMORY) as db:
        intake = Intake(db, model)
        for rows in bulk.scan(connection, account.number):
            intake.recall(rows)
        vocabulary, pieces = delta(intake, {}, {"stored": 1})
        rollups.add_delta(connection, model.name, pieces)
    rebuilt = replace(
        account,
        layout=intake.layout.to_dict(),
        vocabulary=vocabulary,
        generation=account.generation + 1,
        wake_at=None,
    )
    models.update(connection, **vars(rebuilt))
    return rebuilt
