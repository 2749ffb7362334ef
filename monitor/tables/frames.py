"""pandas frames and Arrow tables."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from calwatch.errors import InputError
from calwatch.tables.batches import Batches, of_table

if TYPE_CHECKING:
    import pandas as pd


def read_frame(frame: pd.DataFrame | pa.Table, name: str) -> tuple[list[str], Batches]:
    if isinstance(frame, pa.Table) and needs_pandas((frame.schema.metadata or {}).get(b"pandas")):
        frame = frame.to_pandas()
    table = frame if isinstance(frame, pa.Table) else _arrow(frame, name)
    if not table.num_columns:
        raise InputError(f"{name}: it has no columns")
    return table.column_names, of_table(table)


def needs_pandas(metadata: bytes | None) -> bool:
    """Whether pandas saved periods, intervals or a named range index, which only it can restore."""
    try:
        saved = json.loads(metadata or "")
        ranges = [index["name"] for index in saved["index_columns"] if isinstance(index, dict)]
        types = [column["numpy_type"] for column in saved["columns"]]
    except (ValueError, KeyError, TypeError):
        return False
    return any(ranges) or any(str(kind).startswith(("period", "interval")) for kind in types)


def _arrow(frame: object, name: str) -> pa.Table:
    import pandas as pd

    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"{name}: pass a path, a pandas frame or an Arrow table, not a {type(frame).__name__}"
        )
    columns: list[tuple[object, Any]] = list(frame.items())
    # A named index, as `set_index("id")` leaves, is a column. Any other index means nothing.
    columns += [
        (level, frame.index.get_level_values(i))
        for i, level in enumerate(frame.index.names)
        if level is not None and level not in frame.columns
    ]
    arrays = [_array(values) for _, values in columns]
    return pa.Table.from_arrays(arrays, names=[str(header) for header, _ in columns])


def _array(values: pd.Series[Any]) -> pa.Array:
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types
        return pa.array(values.astype("string"))
    held = getattr(array.type, "value_type", array.type)
    if isinstance(held, pa.ExtensionType):  # periods and intervals, as from `pandas.cut`
        return pa.array(values.astype("string"))
    return array.cast(pa.float32()) if held == pa.float16() else array
