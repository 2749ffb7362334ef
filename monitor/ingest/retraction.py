"""Taking back what a line said, from the rows, the roll-ups and the counts."""

from dataclasses import dataclass

from sqlalchemy import Connection

from calwatch.config import Model
from calwatch.ingest.counts import SOURCE_AND_TIME
from calwatch.ingest.delta import apply_delta
from calwatch.ingest.intake import Intake
from calwatch.ingest.merge import label_columns, stored_labels
from calwatch.ingest.merge_rule import dated
from calwatch.ingest.readings import Readings
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.subjects import choose_counted
from calwatch.ingest.versions import place_versions
from calwatch.store import bulk, models
from calwatch.store.models import ModelRecord
from calwatch.tables import literal, workspace
from calwatch.tables.sql import first_row

TimedLabel = tuple[int | None, int]
"""A label's timestamp, if it has one, and the label."""


@dataclass(frozen=True)
class Claim:
    """What one line added to the row of an id."""

    id: str
    prediction: bool
    """Whether the id's prediction is this line's."""
    label: TimedLabel | None
    former: list[TimedLabel]
    """The id's labels before this line, in order of arrival."""
    version: str = ""


def retract(connection: Connection, model: Model, claim: Claim) -> None:
    """What others have said of the id since then stands."""
    record = open_model(connection, model)
    with workspace() as db:
        intake, row = Intake(db, model), bulk.fetch(connection, record.number, [claim.id])
        intake.recall(row, into="stored")
        intake.recall(row, into="merged")
        if claim.prediction:
            names = ["segments", "reading", "leads", *(column.target for column in intake.columns)]
            db.execute(f"""
                UPDATE merged SET {", ".join(f"{name} = NULL" for name in names)}
                WHERE place IS NULL;
                DELETE FROM merged WHERE version = {literal(claim.version)}""")
            place_versions(intake)
        if claim.label:
            db.execute(f"""
                UPDATE merged SET label = NULL, labelled_at = NULL, earlier = NULL;
                UPDATE merged SET label = l.label, labelled_at = l.labelled_at, earlier = l.earlier
                FROM ({label_columns(_other_labels(claim.label, claim.former))}) l""")
        db.execute("DELETE FROM merged WHERE score IS NULL AND label IS NULL")
        bulk.delete(connection, record.number, [claim.id])
        choose_counted(intake, connection, record.number)
        intake.write(connection, record.number)
        models.update_totals(connection, apply_delta(connection, intake, record))


def drop_restated(
    connection: Connection, arrived: Intake, record: ModelRecord, readings: Readings
) -> ModelRecord:
    """Take back the lines of counts that their source no longer has among those of their time."""
    start = f"left(id, {SOURCE_AND_TIME})"
    values = ("trials", "sample_weight", "amount", "served", "observable", "subject")
    same = " AND ".join(
        f"(s.{name} IS NOT DISTINCT FROM r.{name} OR {readings.misread(name)})" for name in values
    )
    for present in arrived.restated.values() if record.has_rows else ():
        span = first_row(arrived.db, f"SELECT min({start}), max({start}) || 'z' FROM {present}")
        for rows in bulk.scan(connection, record.number, between=span) if span[0] else ():
            arrived.recall(rows, into="stored")
            arrived.db.execute(f"""
                DELETE FROM stored s WHERE ts NOT IN (SELECT ts FROM {present})
                    OR EXISTS (FROM {present} r WHERE r.id = s.id AND {same})""")
            if gone := arrived.db.execute("SELECT id FROM stored").fetchall():
                bulk.delete(connection, record.number, [id_ for (id_,) in gone])
                choose_counted(arrived, connection, record.number)
                arrived.write(connection, record.number)
                record = apply_delta(connection, arrived, record)
                arrived.db.execute("DELETE FROM stored; DELETE FROM merged")
    return record


def _other_labels(claimed: TimedLabel, former: list[TimedLabel]) -> str:
    """A query for the former labels, and then the stored ones other than that which is claimed."""
    rows = ", ".join(
        f"({position}, {'NULL' if ts is None else ts}::BIGINT, {label}::BIGINT)"
        for position, (ts, label) in enumerate([*former, claimed])
    )
    said = dated(
        f"SELECT id, v.* FROM (FROM stored LIMIT 1), (VALUES {rows}) v(position, ts, label)"
    )
    return f"""
        SELECT position, id, ts, label FROM ({said}) WHERE position < {len(former)}
        UNION ALL SELECT {len(former)}, * FROM (
            SELECT id, ts, label FROM ({stored_labels("FROM stored")})
            EXCEPT SELECT id, ts, label FROM ({said}) WHERE position = {len(former)})"""
