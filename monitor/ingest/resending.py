"""Getting set-aside rows out to be mended, and in again."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from calwatch.config import Model
from calwatch.core.times import Instant
from calwatch.errors import InputError, RefusedError
from calwatch.ingest.intake import MEMORY, Intake
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.saving import save_rows
from calwatch.store import Store, set_aside
from calwatch.tables import open_table, workspace, write_table
from calwatch.tables.columns import Table
from calwatch.tables.raw import kind_of
from calwatch.tables.sql import first_row

KEY, REASON = "set_aside_key", "set_aside_reason"
"""The columns that an export adds."""


@dataclass(frozen=True)
class Resent:
    cleared: int
    still_bad: int
    reason: str | None
    """Why the first of those is."""


def export(
    connection: Connection, model: Model, table: Table, source: str | None, path: Path
) -> int:
    """Write the rows under their own headers, each with its key and reason."""

    def rows() -> Iterator[dict[str, str | None]]:
        for row in set_aside.search(connection, model.name, table, source, None):
            cells = {_header(name, table, model): cell for name, cell in row.cells.items()}
            yield cells | {REASON: row.reason, KEY: f"k{row.digest}"}  # never a number to Excel

    headers = dict.fromkeys(name for row in rows() for name in row if name not in (REASON, KEY))
    # A row that was refused after it had been read leaves out a weight or trials of 1.
    ones = {_header(name, table, model): "1" for name in ("sample_weight", "trials")}
    schema = pa.schema((name, pa.string()) for name in (*headers, REASON, KEY))
    with workspace(MEMORY) as db:
        db.from_arrow(schema.empty_table()).create("exported")
        for batch in set_aside.batched(ones | row for row in rows()):
            db.from_arrow(pa.Table.from_pylist(batch, schema)).insert_into("exported")
        write_table(db, "FROM exported", path)
        return int(first_row(db, "SELECT count(*) FROM exported")[0])


def resend(store: Store, model: Model, path: Path, now: Instant) -> Resent:
    """Take a mended export. Rows that now pass leave the list, and the others stay as they are."""
    if model.warehouse:
        raise RefusedError(f"{model.name} is in warehouse mode; mend the rows in their table")
    with workspace(MEMORY) as db:
        with closing(open_table(db, path, expect=[KEY])) as raw:
            if KEY not in raw.headers:
                raise InputError(
                    f"{path}: it has no column {KEY}; start from `calwatch set-aside export`"
                )
            scored = raw.column(_header("score", "predictions", model))
            rows = _as_exported(raw.to_arrow(), path)
        intake = Intake(db, model)
        try:
            intake.add("predictions" if scored else "labels", rows, path.name)
        except InputError as error:
            raise InputError(str(error).replace(" line ", " row ")) from None
        with store.write(model.name) as connection:
            save_rows(connection, intake, open_model(connection, model), now)
            bad = dict(db.execute("SELECT position, reason FROM refused ORDER BY 1").fetchall())
            keys = enumerate(rows[KEY].to_pylist(), 1)
            passed = [str(key).removeprefix("k") for line, key in keys if line not in bad]
            cleared = set_aside.clear(connection, model.name, passed)
    return Resent(cleared, len(bad), next(iter(bad.values()), None))


def _as_exported(rows: pa.Table, path: Path) -> pa.Table:
    """Without the apostrophes that kept a spreadsheet from running cells as formulas."""
    if kind_of(path) not in (".csv", ".tsv"):
        return rows
    cells = [pc.replace_substring_regex(cells, r"^'(\s*[-=+@])", r"\1") for cells in rows.columns]
    return pa.Table.from_arrays(cells, rows.column_names)


def _header(name: str, table: Table, model: Model) -> str:
    """A row that was refused after it had been read is kept under calwatch's names."""
    columns = model.reading.columns
    if name in columns.values():
        return name
    return (table == "labels" and columns.get(f"label_{name}")) or columns.get(name, name)
