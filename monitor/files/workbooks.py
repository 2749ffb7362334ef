"""Excel and OpenDocument workbooks."""

from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from calwatch.errors import InputError
from calwatch.files import headers
from calwatch.files.batches import Batches, of_table, texts


def read_workbook(
    path: Path, name: str, sheet: str | None, expected: Collection[str]
) -> tuple[list[str], Batches]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = book.get_sheet_by_name(_sheet(book, name, sheet, expected))
            rows = [
                [_text(cell) for cell in row] for row in chosen.to_python(skip_empty_area=False)
            ]
    except CalamineError as error:
        raise InputError(f"{name}: the workbook cannot be read ({error}); save it again") from None
    if not rows:
        raise InputError(f"{name}: the sheet is empty; export it again")
    at = headers.header_row(rows[: headers.HEAD_ROWS], expected)
    columns = [texts(column[1:]) for column in zip(*rows[at:], strict=True)]
    names = [cell.strip() for cell in rows[at]]
    return names, of_table(pa.Table.from_arrays(columns, names=names), first_line=at + 2)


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
    rows = book.get_sheet_by_name(title).to_python(nrows=headers.HEAD_ROWS)
    return max((headers.likeness(list(map(_text, row)), expected)[0] for row in rows), default=-1)


def _text(cell: object) -> str:
    # A workbook holds every number as a float, exact to 15 digits.
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return str(cell)
