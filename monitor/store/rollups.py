"""Roll-ups in the store: one compressed tally per model, kind and period."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, bindparam, func, select

from calwatch.config import Model
from calwatch.engine.periods import PeriodNumber
from calwatch.engine.tally import Tally
from calwatch.rollups.history import History
from calwatch.rollups.layout import Kind
from calwatch.rollups.pieces import Piece
from calwatch.rollups.weights import logged, total
from calwatch.store.schema import rollups

_ONE = [rollups.c[name] == bindparam(name) for name in ("model", "kind", "period")]
_READ = select(rollups.c.header, rollups.c.numbers).where(*_ONE)
_DELETE = rollups.delete().where(*_ONE)


def history(connection: Connection, model: Model) -> History:
    """Reads through the connection, so use it within the transaction."""
    return History(model, _periods(connection, model.name), partial(_read, connection, model.name))


def add_delta(connection: Connection, model: str, delta: Iterable[Piece]) -> None:
    for piece in delta:
        key = {"model": model, "kind": piece.kind, "period": piece.period}
        tally = piece.tally
        if stored := connection.execute(_READ, key).first():
            # A tally gains no key: a change must meet the entry that its row was added to.
            tally = total([_unpack(stored.header, stored.numbers), tally])
            connection.execute(_DELETE, key)
        if len(tally):
            connection.execute(
                rollups.insert(), key | _pack(tally) | {"weight": _weigh(piece, tally)}
            )


def weight(connection: Connection, model: str, last: PeriodNumber) -> int:
    """The predictions due up to a period, plus those of their labels that were stamped in time."""
    mine = rollups.c.model == model, rollups.c.kind == "due", rollups.c.period <= last
    return int(connection.scalar(select(func.sum(rollups.c.weight)).where(*mine)) or 0)


def latest_scored(connection: Connection, model: str, last: PeriodNumber) -> PeriodNumber | None:
    """The latest period with predictions, up to `last`."""
    mine = rollups.c.model == model, rollups.c.kind == "scores", rollups.c.period <= last
    latest: PeriodNumber | None = connection.scalar(select(func.max(rollups.c.period)).where(*mine))
    return latest


def clear(connection: Connection, model: str) -> None:
    connection.execute(rollups.delete().where(rollups.c.model == model))


def _periods(connection: Connection, model: str) -> dict[Kind, list[PeriodNumber]]:
    periods = defaultdict(list)
    query = select(rollups.c.kind, rollups.c.period).where(rollups.c.model == model)
    for kind, period in connection.execute(query):
        periods[kind].append(period)
    return periods


def _read(connection: Connection, model: str, kind: Kind, period: PeriodNumber) -> Tally:
    row = connection.execute(_READ, {"model": model, "kind": kind, "period": period}).one()
    return _unpack(row.header, row.numbers)


def _weigh(piece: Piece, tally: Tally) -> int:
    if piece.kind != "due":
        return 0
    rows = logged(tally)
    return int(rows.sum() + rows[tally["known"] <= piece.period].sum())


def _pack(tally: Tally) -> dict[str, object]:
    numbers = np.array([*tally.keys.values(), *tally.sums.values()], dtype="<i8")
    header = {
        "keys": [*tally.keys],
        "sums": [*tally.sums],
        "texts": tally.texts,
        "size": len(tally),
    }
    return {"header": header, "numbers": pa.compress(numbers.tobytes(), "zstd", asbytes=True)}


def _unpack(header: dict[str, Any], packed: bytes) -> Tally:
    names = [*header["keys"], *header["sums"]]
    raw = pa.decompress(packed, 8 * len(names) * header["size"], "zstd", asbytes=True)
    columns = dict(zip(names, np.frombuffer(raw, "<i8").reshape(len(names), -1), strict=True))
    return Tally(
        {name: columns[name] for name in header["keys"]},
        {name: columns[name] for name in header["sums"]},
        {name: tuple(values) for name, values in header["texts"].items()},
    )
