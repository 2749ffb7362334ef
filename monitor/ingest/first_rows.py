"""Storing a model's first rows on SQLite without keeping other writers waiting."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from calwatch.errors import RefusedError
from calwatch.ingest.intake import Intake
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.saving import save, save_refused
from calwatch.store import Store, draft
from calwatch.store.models import ModelRecord
from calwatch.tables.sql import first_row, scratch_folder

MANY_ROWS = 10_000
"""Up to this many predictions are stored in about a second, however many periods they touch."""


@dataclass(frozen=True)
class FirstRows:
    """An intake that has been kept in a draft."""

    intake: Intake
    path: Path

    def save(self, connection: Connection, record: ModelRecord, now: int) -> None:
        if record.predictions or record.labels:
            raise RefusedError(
                f"models.{record.name}: other rows came while its sources were first being read;"
                " the next cycle reads them again"
            )
        draft.adopt(connection, self.path)
        save_refused(connection, self.intake, record.name, now)


def prepare(store: Store, intake: Intake, now: int) -> FirstRows | None:
    """None where the intake is to be kept directly."""
    (rows,) = first_row(intake.db, "SELECT count(*) FROM arrived_predictions")
    if store.engine.dialect.name != "sqlite" or rows <= MANY_ROWS:
        return None
    with store.write(intake.model.name) as connection:
        record = open_model(connection, intake.model)
    if record.predictions or record.labels:
        return None
    path = scratch_folder(intake.db) / "draft.db"
    with draft.write(path, record) as connection:
        save(connection, intake, record, now, list_refused=False)
    return FirstRows(intake, path)
