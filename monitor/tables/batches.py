"""Arrow batches for DuckDB to scan: each row's `line` and `fault`, then columns c0, c1, ...

Arrays are built from buffers, because `pyarrow.array` imports pandas.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from calwatch.core.arrays import numbers, texts
from calwatch.engine.logodds import Ints
from calwatch.errors import InputError

_BATCH_ROWS = 122_880  # DuckDB's row group


class Batches:
    """A stream that starts afresh for each query, so that no file is ever held whole."""

    def __init__(self, types: Sequence[pa.DataType], read: Callable[[], Iterator[pa.RecordBatch]]):
        self.schema = pa.schema(
            zip(_names(len(types)), [pa.int64(), pa.string(), *types], strict=True)
        )
        self.error: InputError | None = None
        """What ended the last scan. DuckDB would pass on only its text, inside a traceback."""
        self._read = read

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return pa.RecordBatchReader.from_batches(self.schema, self._scan()).__arrow_c_stream__()

    def _scan(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._read()
        except InputError as error:
            self.error = error
            raise


def batch(
    lines: Ints, columns: Sequence[pa.Array], faults: Sequence[str] | None = None
) -> pa.RecordBatch:
    fault = texts(faults) if faults else pa.nulls(len(lines), pa.string())
    return pa.RecordBatch.from_arrays([numbers(lines), fault, *columns], names=_names(len(columns)))


def of_table(table: pa.Table, first_line: int = 1) -> Batches:
    def read() -> Iterator[pa.RecordBatch]:
        line = first_line
        for part in table.to_batches(_BATCH_ROWS):
            yield batch(np.arange(line, line + len(part)), part.columns)
            line += len(part)

    return Batches(table.schema.types, read)


def _names(width: int) -> list[str]:
    return ["line", "fault", *(f"c{i}" for i in range(width))]
