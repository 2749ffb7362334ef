"""Removing old rows. Their roll-ups stay, and so does a digest of each id."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, and_, case, exists, func, or_, select

from calwatch.core.times import SECOND, Instant
from calwatch.store import bulk
from calwatch.store.schema import other_versions, predictions, retired

TIME_CHECKS = 32_749
"""A removed row leaves its time in seconds modulo this prime, the largest in 15 bits. That tells
another prediction under the same id from a repeat, and does not give away the date."""

_BATCH = 20_000
"""Rows removed in one transaction, which other writers wait for."""


class Retired(NamedTuple):
    """What is left of a removed row."""

    id: str
    label: int | None
    corrected_at: Instant | None
    time_check: int | None
    """None if several versions had scored the id, or the first release removed it."""
    positives: int | None


def retire(
    connection: Connection, model: int, maturity: int, before: Instant, after: str
) -> str | None:
    """Remove a batch of the rows that were due and labelled before a time, from the id `after` on.

    Returns the id to go on from, or None at the end.
    """

    def is_old(table: Table) -> ColumnElement[bool]:
        c = table.c
        due = func.coalesce(c.anchor, c.ts) < before - maturity
        return and_(c.ts < before, due, func.coalesce(c.labelled_at, 0) < before)

    c, other = predictions.c, other_versions.c
    younger = exists().where(other.model == model, other.id == c.id, ~is_old(other_versions))
    old = c.model == model, c.id > after, is_old(predictions), or_(c.place.is_(None), ~younger)
    seconds = case((c.place.is_(None), c.ts // SECOND % TIME_CHECKS))
    corrected_at = case((c.earlier.is_not(None), c.labelled_at))
    query = select(c.id, c.label, corrected_at, seconds, c.positives).where(*old).order_by(c.id)
    rows = connection.execute(query.limit(_BATCH)).all()
    if not rows:
        return None
    remains = {_digest(id_): rest for id_, *rest in rows}
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    connection.exec_driver_sql(
        f"""INSERT INTO retired (model, digest, label, corrected_at, time_check, positives)
        VALUES ({model:d}{f", {mark}" * 5}) ON CONFLICT DO NOTHING""",
        [(digest, *remains[digest]) for digest in sorted(remains)],
    )
    ids: list[str] = [row.id for row in rows]
    bulk.delete(connection, model, ids)
    return ids[-1]


def any_retired(connection: Connection, model: int) -> bool:
    query = select(retired.c.model).where(retired.c.model == model).limit(1)
    return connection.scalar(query) is not None


def count(connection: Connection, model: int) -> int:
    return connection.execute(select(func.count()).where(retired.c.model == model)).scalar_one()


def among(connection: Connection, model: int, ids: Sequence[str]) -> list[Retired]:
    """Those of these ids that were removed, each with its last label."""
    by_digest = {_digest(id_): id_ for id_ in ids}
    c = retired.c
    query = select(c.digest, c.label, c.corrected_at, c.time_check, c.positives)
    query = query.where(c.model == model, c.digest.in_(by_digest))
    return [Retired(by_digest[digest], *rest) for digest, *rest in connection.execute(query)]


def forget(connection: Connection, model: int) -> None:
    """Only for when the roll-ups no longer hold the removed rows."""
    connection.execute(retired.delete().where(retired.c.model == model))


def _digest(id_: str) -> int:
    return int.from_bytes(hashlib.blake2b(id_.encode(), digest_size=8).digest(), signed=True)
