"""A stored model, ready to be shown."""

from functools import partial

from sqlalchemy import Connection

from calwatch.certificates import ledger
from calwatch.config import Config, Model
from calwatch.core.times import Instant
from calwatch.decisions import failures, stored
from calwatch.decisions.judge import Judge
from calwatch.decisions.status import status
from calwatch.errors import InputError
from calwatch.ingest.pairs import stored_pairs
from calwatch.report.monitored import Certificates, Monitored
from calwatch.rollups.layout import NEVER, Layout
from calwatch.store import events, rollups


class NotJudgedError(InputError):
    """No cycle has judged the model under its present settings and roll-ups."""


def load(
    connection: Connection, config: Config, model: Model, now: Instant, periods: int = NEVER
) -> Monitored:
    """It reads through the connection, so render it within the transaction."""
    standing = status(connection, config, now, model.name)[model.name]
    remedy = standing.verdict.cause or "run one with `calwatch run --once`"
    record = standing.record
    if record.summary is None:
        raise NotJudgedError(f"models.{model.name}: no cycle has judged it yet; {remedy}")
    if record.layout != Layout.of(model).to_dict():
        raise NotJudgedError(
            f"models.{model.name}: its settings changed after the last cycle; {remedy}"
        )
    if stored.former_lines(connection, record):
        raise NotJudgedError(
            f"models.{model.name}: its roll-ups were rebuilt after the last cycle; {remedy}"
        )
    judge = Judge(
        stored.load(connection, model, record, now, retired=True),
        rollups.history(connection, model),
    )
    verdicts = {str(status): number for status, number in standing.certificates.items()}
    rooms = ledger.headrooms(connection, model.name, now)
    counts = {
        "Predictions": record.predictions,
        "Labels": record.labels,
        "Unmatched labels": record.unmatched,
        "Rows set aside": record.set_aside,
    }
    return Monitored(
        judge,
        events.search(connection, model.name),
        counts,
        as_of=record.judged_at or now,
        certificates=Certificates(verdicts, rooms) if any(verdicts.values()) else None,
        periods=periods,
        overdue=standing.overdue,
        stored=standing.verdict,
        failure=failures.among(standing.incidents),
        pairs=partial(stored_pairs, connection, model, until=now) if periods == NEVER else None,
    )
