"""Removing what an earlier reading of a source left, once it is read whole under new settings."""

import pyarrow as pa
from sqlalchemy import Connection

from calwatch.ingest.intake import Intake
from calwatch.ingest.readings import Readings
from calwatch.ingest.rebuilding import rebuild
from calwatch.store import bulk, set_aside
from calwatch.store.models import ModelRecord


def drop_misnamed(
    connection: Connection, intake: Intake, record: ModelRecord, readings: Readings
) -> ModelRecord:
    """Delete the predictions that have come again under the ids of another column."""
    if not intake.reread or not readings.outdated("id"):
        return record
    query = f"""
        SELECT id FROM recalled s
        SEMI JOIN (FROM arrived_predictions WHERE {intake.is_reread()}) USING (ts, score)
        ANTI JOIN arrived_predictions USING (id)
        WHERE {readings.misread("id", "coalesce(s.reading, 0)")}"""
    dropped = 0
    for rows in bulk.scan(connection, record.number):
        intake.db.register("recalled", pa.Table.from_batches([rows]))
        misnamed = intake.db.execute(query).fetchall()
        bulk.delete(connection, record.number, [id_ for (id_,) in misnamed])
        dropped += len(misnamed)
    return rebuild(connection, intake.model, record) if dropped else record


def clear_mended(connection: Connection, intake: Intake, model: str) -> None:
    """Take off the set-aside list the rows that were read again, and were not refused again."""
    if not intake.reread:
        return
    still_bad = {row["digest"] for rows in intake.set_aside(bulk.BATCH) for row in rows}
    for table, name in sorted(intake.reread):
        listed = {row.digest for row in set_aside.search(connection, model, table, name, None)}
        set_aside.clear(connection, model, listed - still_bad)
