"""Excel and OpenDocument workbooks."""

from collections.abc import Collection
from datetime import date, datetime
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from calwatch.core.arrays import texts
from calwatch.errors import InputError
from calwatch.tables import headers
from calwatch.tables.batches import Batches, of_table

MAX_BYTES = 30 * 2**20
"""A sheet is held whole, at about ten times its size on disk."""

_BATCH_ROWS = 20_000
_TYPES: dict[str, set[type]] = {
    "DOUBLE": {int, float},
    "BOOLEAN": {bool},
    "TIMESTAMP": {date, datetime},
}


def read_workbook(
    path: Path, name: str, sheet: str | None, expected: Collection[str]
) -> tuple[list[str], Batches, list[str]]:
    """The headers, the cells as text, and the SQL type that each column's cells share."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{name}: the workbook is over {MAX_BYTES >> 20} MB; save it as CSV")
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = _load(book, _sheet(book, name, sheet, expected))
    except CalamineError as error:
        message = f"{name}: the workbook cannot be read ({error}); save it again"
        raise headers.TruncatedError(message) from None
    if chosen.start is None:
        raise InputError(f"{name}: the sheet is empty; export it again")
    rows = iter(chosen.iter_rows())
    head = list(islice(rows, headers.HEAD_ROWS))
    at = headers.header_row([list(map(_text, row)) for row in head], expected)
    names = [_text(cell).strip() for cell in head[at]]
    body, parts = chain(head[at + 1 :], rows), []
    kinds: list[set[type]] = [set() for _ in names]
    while part := list(islice(body, _BATCH_ROWS)):
        columns = list(zip(*part, strict=True))
        parts.append(pa.record_batch([texts(list(map(_text, c))) for c in columns], names=names))
        for seen, column in zip(kinds, columns, strict=True):
            seen.update(type(cell) for cell in column if cell != "")
    table = pa.Table.from_batches(parts, pa.schema((header, pa.string()) for header in names))
    return names, of_table(table, first_line=at + 2), list(map(_shared_type, kinds))


def _shared_type(kinds: set[type]) -> str:
    return next((name for name, fitting in _TYPES.items() if kinds <= fitting), "VARCHAR")


def _sheet(book: CalamineWorkbook, name: str, sheet: str | None, expected: Collection[str]) -> str:
    """The sheet that was asked for, or else the one that has the expected columns."""
    sheets = book.sheet_names
    if sheet is not None:
        sheets = [title for title in sheets if headers.plain(title) == headers.plain(sheet)]
    elif len(sheets) > 1:
        fits = [_fit(book, title, expected) for title in sheets]
        sheets = [title for title, fit in zip(sheets, fits, strict=True) if fit == max(fits)]
    if len(sheets) != 1:
        raise InputError(
            f"{name}: its sheets are {', '.join(map(repr, book.sheet_names))};"
            " choose one with --sheet (`sheet` in the config)"
        )
    return sheets[0]


def _fit(book: CalamineWorkbook, title: str, expected: Collection[str]) -> int:
    rows = _load(book, title).to_python(nrows=headers.HEAD_ROWS)
    return max((headers.likeness(list(map(_text, row)), expected)[0] for row in rows), default=-1)


def _load(book: CalamineWorkbook, title: str) -> CalamineSheet:
    return book.get_sheet_by_name(title, load_merged_cells=False)


def _text(cell: object) -> str:
    # A workbook holds every number as a float, exact to 15 digits.
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return str(cell)
