"""Rows that come again after retention has removed them."""

import pyarrow as pa
from sqlalchemy import Connection

from calwatch.core.times import SECOND
from calwatch.ingest.intake import Intake
from calwatch.ingest.retention import removed_before
from calwatch.store import bulk, retention
from calwatch.store.models import ModelRecord
from calwatch.store.retention import TIME_CHECKS
from calwatch.tables import literal

_TOO_LATE = "retention has removed its prediction, so the label can no longer be counted"
_REUSED = "its id was already used by a prediction with another timestamp, which retention removed"


def drop_retired(connection: Connection, intake: Intake, record: ModelRecord) -> None:
    """They are counted already. A prediction or label that says something new is set aside."""
    if not retention.any_retired(connection, record.number):
        return
    db = intake.db
    db.execute("""CREATE TABLE retired (
        id VARCHAR, label TINYINT, corrected_at BIGINT, time_check INTEGER)""")
    for ids in intake.ids(bulk.BATCH):
        if found := retention.among(connection, record.number, ids):
            db.from_arrow(pa.Table.from_pylist(found)).insert_into("retired")
    # An export may round a time to the next second. Rows removed by schema 0001 have no check.
    seconds_apart = f"abs(a.ts // {SECOND} % {TIME_CHECKS} - time_check)"
    intake.refuse_predictions(
        f"""SELECT position FROM arrived_predictions a JOIN retired USING (id)
        WHERE coalesce({seconds_apart} BETWEEN 2 AND {TIME_CHECKS - 2},
            a.ts >= {removed_before(connection, record.name) or "NULL"})""",
        _REUSED,
    )
    db.execute(f"""
        INSERT INTO refused
        SELECT 'labels', position, {literal(_TOO_LATE)},
            json_object('id', id, 'label', a.label::VARCHAR,
                'timestamp', make_timestamp(ts)::VARCHAR)
        FROM arrived_labels a JOIN retired r USING (id)
        WHERE position >= 0 AND a.label NOT NULL AND a.label IS DISTINCT FROM r.label
            AND coalesce(ts > corrected_at, true);
        DELETE FROM arrived_predictions WHERE id IN (SELECT id FROM retired);
        DELETE FROM arrived_labels WHERE id IN (SELECT id FROM retired);
        DROP TABLE retired""")
