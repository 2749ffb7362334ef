"""The unit in which rows arrive."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from calwatch.files.reading import Table
from calwatch.store.marks import Marks

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Delivery:
    table: Table
    name: str
    rows: "Path | pa.Table"
    marks: Marks
    """To be stored in the same transaction as the rows."""
