"""Removing old rows. Their roll-ups stay, and so does a digest of each id."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from calwatch.core.times import SECOND
from calwatch.store.schema import predictions, retired

TIME_CHECKS = 32_749
"""A removed row leaves its time in seconds modulo this prime, the largest in 15 bits. That tells
another prediction under the same id from a repeat, and does not give away the date."""

_BATCH = 20_000
"""Rows removed in one transaction, which other writers wait for."""


class Retired(NamedTuple):
    """What is left of a removed row."""

    id: str
    label: int | None
    corrected_at: int | None
    time_check: int | None


def retire(
    connection: Connection, model: int, maturity: int, before: int, after: str
) -> str | None:
    """Remove a batch of the rows that were due and labelled before a time, from the id `after` on.

    Returns the id to go on from, or None at the end.
    """
    c = predictions.c
    old = (
        c.model == model,
        c.id > after,
        c.ts < before,
        func.coalesce(c.anchor, c.ts) < before - maturity,
        func.coalesce(c.labelled_at, 0) < before,
    )
    query = select(c.id, c.ts, c.label, c.labelled_at, c.earlier).where(*old).order_by(c.id)
    rows = connection.execute(query.limit(_BATCH)).all()
    if not rows:
        return None
    remains = {
        _digest(id_): (label, at if earlier else None, ts // SECOND % TIME_CHECKS)
        for id_, ts, label, at, earlier in rows
    }
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    connection.exec_driver_sql(
        f"""INSERT INTO retired (model, digest, label, corrected_at, time_check)
        VALUES ({model:d}{f", {mark}" * 4}) ON CONFLICT DO NOTHING""",
        [(digest, *remains[digest]) for digest in sorted(remains)],
    )
    last: str = rows[-1].id
    connection.execute(predictions.delete().where(*old, c.id <= last))
    return last


def any_retired(connection: Connection, model: int) -> bool:
    query = select(retired.c.model).where(retired.c.model == model).limit(1)
    return connection.scalar(query) is not None


def count(connection: Connection, model: int) -> int:
    return connection.execute(select(func.count()).where(retired.c.model == model)).scalar_one()


def among(connection: Connection, model: int, ids: Sequence[str]) -> list[Retired]:
    """Those of these ids that were removed, each with its last label."""
    by_digest = {_digest(id_): id_ for id_ in ids}
    c = retired.c
    query = select(c.digest, c.label, c.corrected_at, c.time_check)
    query = query.where(c.model == model, c.digest.in_(by_digest))
    return [Retired(by_digest[digest], *rest) for digest, *rest in connection.execute(query)]


def forget(connection: Connection, model: int) -> None:
    """Only for when the roll-ups no longer hold the removed rows."""
    connection.execute(retired.delete().where(retired.c.model == model))


def _digest(id_: str) -> int:
    return int.from_bytes(hashlib.blake2b(id_.encode(), digest_size=8).digest(), signed=True)
