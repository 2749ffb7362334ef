"""Moving many rows of `predictions` in and out, past SQLAlchemy's per-row costs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray
from sqlalchemy import Connection

from calwatch.core.arrays import numbers, texts
from calwatch.store.schema import predictions

_ARROW = {int: pa.int64(), float: pa.float64(), str: pa.string()}
SCHEMA = pa.schema(
    (column.name, _ARROW[column.type.python_type])
    for column in predictions.columns
    if column.name != "model"
)
BATCH = 20_000
"""Rows read or written at a time: a few megabytes as Python objects."""

_SELECT = f"SELECT {', '.join(SCHEMA.names)} FROM predictions"
_ROWS_PER_STATEMENT = 200
"""Enough to halve the cost of a row, and far within SQLite's limit on parameters."""


def fetch(connection: Connection, model: int, ids: Sequence[str]) -> pa.RecordBatch:
    """The stored rows that have these ids."""
    return _query(connection, *_among(connection, model, ids))


def scan(connection: Connection, model: int) -> Iterator[pa.RecordBatch]:
    """Every stored row of a model, in order of id."""
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    after = f"WHERE model = {mark} AND id > {mark} ORDER BY id LIMIT {BATCH}"
    last = ""
    while len(batch := _query(connection, after, (model, last))):
        yield batch
        last = batch["id"][-1].as_py()


def put(connection: Connection, model: int, rows: pa.RecordBatch) -> None:
    """Write rows. Those that replace stored ones must be marked in a column `was_stored`."""
    filled = rows.select([name for name in SCHEMA.names if rows[name].null_count < len(rows)])
    with closing(connection.connection.cursor()) as cursor:
        if connection.dialect.name == "sqlite":
            _insert(cursor, model, filled)
        else:
            if "was_stored" in rows.schema.names:
                delete(connection, model, rows["id"].filter(rows["was_stored"]).to_pylist())
            _copy(cursor, model, filled)


def delete(connection: Connection, model: int, ids: Sequence[str]) -> None:
    if ids:
        among, parameters = _among(connection, model, ids)
        connection.exec_driver_sql(f"DELETE FROM predictions {among}", parameters)


def forget_anchors(connection: Connection, model: int) -> None:
    connection.execute(predictions.update().where(predictions.c.model == model).values(anchor=None))


def _among(connection: Connection, model: int, ids: Sequence[str]) -> tuple[str, tuple[Any, ...]]:
    if connection.dialect.name == "sqlite":
        among = "WHERE model = ? AND id IN (SELECT value FROM json_each(?))"
        return among, (model, json.dumps(ids))
    return "WHERE model = %s AND id = ANY(%s)", (model, list(ids))


def _query(connection: Connection, where: str, parameters: tuple[Any, ...]) -> pa.RecordBatch:
    with closing(connection.connection.cursor()) as cursor:
        cursor.execute(f"{_SELECT} {where}", parameters)
        rows = np.array(cursor.fetchall(), object).reshape(-1, len(SCHEMA))
    return pa.RecordBatch.from_arrays([*map(_array, rows.T, SCHEMA.types)], schema=SCHEMA)


def _array(values: NDArray[np.object_], kind: pa.DataType) -> pa.Array:
    present = np.not_equal(values, np.array(None))
    if kind == pa.string():
        return texts(np.where(present, values, "").tolist())
    return numbers(
        np.where(present, values, 0).astype(int if kind == pa.int64() else float), present
    )


def _insert(cursor: Any, model: int, rows: pa.RecordBatch) -> None:
    """Many rows to a statement, which takes SQLite half the time of one row to each."""
    width = rows.num_columns
    values: list[Any] = [None] * (len(rows) * width)
    for i, column in enumerate(rows.columns):
        plain = column.type != pa.string() and not column.null_count
        values[i::width] = np.from_dlpack(column).tolist() if plain else column.to_pylist()
    into = f"INSERT OR REPLACE INTO predictions (model, {', '.join(rows.schema.names)}) VALUES "
    row = f"({model:d}{', ?' * width})"
    for start in range(0, len(values), _ROWS_PER_STATEMENT * width):
        some = values[start : start + _ROWS_PER_STATEMENT * width]
        cursor.execute(into + ", ".join([row] * (len(some) // width)), some)


def _copy(cursor: Any, model: int, rows: pa.RecordBatch) -> None:
    rows = rows.append_column("model", numbers(np.full(len(rows), model)))
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(rows, text, pyarrow.csv.WriteOptions(include_header=False))
    into = f"COPY predictions ({', '.join(rows.schema.names)}) FROM STDIN (FORMAT csv)"
    with cursor.copy(into) as copy:
        copy.write(memoryview(text.getvalue()))
