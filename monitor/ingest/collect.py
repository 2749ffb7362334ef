"""A cycle's first step: bringing a model's rows and roll-ups up to date."""

from collections.abc import Iterable

from calwatch.config import Config, Model
from calwatch.engine.findings import Finding
from calwatch.errors import InputError
from calwatch.events import Event, event_from
from calwatch.files import workspace
from calwatch.ingest.account import MEMORY, open_account
from calwatch.ingest.intake import Intake
from calwatch.ingest.keep import keep
from calwatch.sources import Delivery
from calwatch.store import Store, events, marks


def collect(
    store: Store, config: Config, model: Model, deliveries: Iterable[Delivery], now: int
) -> list[Event]:
    """Store the deliveries in one transaction. One that is refused does not stop the others."""
    told, read = [], {}
    with workspace(MEMORY) as db:
        intake = Intake(db, model)
        for delivery in deliveries:
            read |= delivery.marks
            if finding := _take(intake, delivery):
                told.append(event_from(finding, model.name, "", model.period, now, delivery.name))
        with store.write(model.name) as connection:
            keep(connection, intake, open_account(connection, model), now)
            marks.put(connection, model.name, read)
            events.record(connection, told, config.alerts, now)
    return told


def _take(intake: Intake, delivery: Delivery) -> Finding | None:
    details = {"source": delivery.name, "table": delivery.table}
    try:
        staged = intake.add(delivery.table, delivery.rows, delivery.name)
    except InputError as error:
        return Finding(
            "data_quality", "file_refused", f"Nothing was read from {error}", details=details
        )
    if not staged.set_aside:
        return None
    summary = (
        f"{delivery.name}: {staged.set_aside:,} bad rows were set aside, and {staged.rows:,} read."
    )
    return Finding(
        "data_quality", "rows_set_aside", summary, details=details | {"rows": staged.set_aside}
    )
