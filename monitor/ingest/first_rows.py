"""Storing a model's first rows on SQLite without keeping other writers waiting."""

from collections.abc import Callable

from sqlalchemy import Connection

from calwatch.core.times import Instant
from calwatch.errors import RefusedError
from calwatch.ingest.intake import Intake
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.saving import save_refused, save_rows
from calwatch.store import Store, draft
from calwatch.tables.sql import first_row, scratch_folder

MANY_ROWS = 10_000
"""Up to this many predictions are stored in about a second, however many periods they touch."""


def prepare(store: Store, intake: Intake, now: Instant) -> Callable[[Connection], None] | None:
    """Save the intake in a draft, and return the write that copies it in. None if it needs none."""
    (rows,) = first_row(intake.db, "SELECT count(*) FROM arrived_predictions")
    if store.engine.dialect.name != "sqlite" or rows <= MANY_ROWS:
        return None
    with store.write(intake.model.name) as connection:
        record = open_model(connection, intake.model)
    if record.has_rows:
        return None
    path = scratch_folder(intake.db) / "draft.db"
    with draft.write(store, path, record) as connection:
        save_rows(connection, intake, record, now)

    def adopt(connection: Connection) -> None:
        if open_model(connection, intake.model).has_rows:
            raise RefusedError(
                f"models.{record.name}: other rows came while its sources were first being read;"
                " the next cycle reads them again"
            )
        draft.adopt(connection, path)
        save_refused(connection, intake, now)

    return adopt
