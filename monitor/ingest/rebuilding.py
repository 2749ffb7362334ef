"""A rebuild that a person asks for, which alone may give up history."""

from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.engine.findings import Finding
from calwatch.errors import RefusedError
from calwatch.ingest.account import rebuild, rows_not_stored
from calwatch.ingest.notices import tell
from calwatch.ingest.sources.visits import Notice
from calwatch.store import Store, marks, models


def rebuild_on_request(
    store: Store, config: Config, model: Model, drop_history: bool, reread: bool, now: int
) -> list[Event]:
    with store.write(model.name) as connection:
        if (account := models.find(connection, model.name)) is None:
            raise RefusedError(f"the store has nothing of {model.name} to rebuild")
        absent = account.predictions if model.warehouse else rows_not_stored(connection, account)
        loss = (
            f"{absent:,} of {account.predictions:,} predictions cannot be rolled up from the store."
            " The next cycle reads the files and tables again, which brings back those that are"
            " still there; the others are gone from the figures. Events, calibrators and"
            " certificates stay."
        )
        if absent and not drop_history:
            raise RefusedError(
                f"nothing was changed. {loss} Make a backup, and pass --drop-history"
            )
        rebuild(connection, model, account)
        if reread:
            marks.clear(connection, model.name)
        summary, details = f"The roll-ups were rebuilt on request. {loss}", {"rows": absent}
        finding = Finding("data_quality", "history_dropped", summary, details=details)
        notices = [Notice(finding, account.generation)] if absent else []
        return tell(connection, config, model, notices, now)
