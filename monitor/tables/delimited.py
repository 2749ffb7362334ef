"""Text files, streamed row by row: CSV and its kin, and the lines of JSON Lines."""

import codecs
import csv
import io
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from calwatch.core.arrays import texts
from calwatch.errors import InputError
from calwatch.tables import headers
from calwatch.tables.batches import Batches, batch

_DELIMITERS = ";,\t|"
"""The first wins a tie, so that a lone column may hold decimal commas."""
_HEAD_BYTES = 1 << 17
_BLOCK_BYTES = 1 << 20
"""Also the longest row that is sure to be read."""
_MOST_RAGGED = 200_000
"""Rows of the wrong width that may wait in memory for the next sound one."""


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        try:
            with open_bytes(self.path) as stream:
                yield stream
        except (UnicodeError, LookupError, OSError, csv.Error, pa.ArrowInvalid) as error:
            raise self._explained(error) from None

    def head(self) -> str:
        with self.open() as stream:
            # Incremental, as the cut may split a character.
            text = codecs.getincrementaldecoder(self.encoding)().decode(stream.read(_HEAD_BYTES))
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not text.strip("\ufeff \t\n"):
            raise headers.empty(self.name)
        return text.removeprefix("\ufeff")

    def is_one_line(self) -> bool:
        """Or begins with a line too long to be a row."""
        with self.open() as stream:
            return b"\n" not in stream.read(2 * _BLOCK_BYTES).strip()

    def ends_in_newline(self) -> bool:
        with self.open() as stream:
            tail = b""
            while block := stream.read(_BLOCK_BYTES):
                tail = block
        return tail.rstrip(b"\0").endswith((b"\n", b"\r"))

    def _explained(self, error: Exception) -> InputError:
        """Arrow has one exception for every fault of a CSV file, so its text tells them apart."""
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            return InputError(
                f'{self.name}: it is not {self.encoding} text. Save it as "CSV UTF-8", or name its'
                " encoding with --encoding (`encoding` in the config), such as cp1252 or utf-16"
            )
        if "straddl" in str(error) or isinstance(error, csv.Error):
            return headers.TruncatedError(
                f"{self.name}: a quote never closes, or a row is longer than 1 MB; mend the export"
            )
        if "columns, got" in str(error):
            return InputError(
                f"{self.name}: its rows do not have as many cells as its header; mend the export"
            )
        if isinstance(error, LookupError):
            return InputError(f"{self.name}: {error}; name one such as utf-8, cp1252 or utf-16")
        return headers.damaged(self.name, str(error))


@dataclass(frozen=True)
class CsvFormat:
    delimiter: str
    skip: int
    """Lines down to and including the header."""
    width: int
    quote: str | bool = '"'
    padded: bool = False
    """Whether a space follows each delimiter, which hides an opening quote from Arrow."""


def open_bytes(path: Path) -> pa.NativeFile:
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return pa.input_stream(pa.OSFile(bytes(path)), compression="gzip" if gzipped else None)


def read_delimited(file: TextFile, expected: Collection[str]) -> tuple[list[str], Batches]:
    head = file.head()
    found = [_header(head, delimiter, expected) for delimiter in _DELIMITERS]
    names, form = max(found, key=lambda pair: headers.likeness(pair[0], expected))
    # Headers have spaces in them too, so a space parts cells only where nothing else does.
    known, named = headers.likeness(names, expected)
    if not known and named == 1:
        names, form = _header(head, " ", expected)
    return names, Batches([pa.string()] * form.width, lambda: _rows(file, form))


def read_lines(file: TextFile) -> Batches:
    """Each line whole, as column c0."""
    return Batches([pa.string()], lambda: _rows(file, CsvFormat("\x1f", 0, 1, quote=False)))


def _header(head: str, delimiter: str, expected: Collection[str]) -> tuple[list[str], CsvFormat]:
    reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
    rows, ends = zip(
        *((row, reader.line_num) for row in islice(reader, headers.HEAD_ROWS)), strict=True
    )
    at = headers.header_row(rows, expected)
    names = [name.strip() for name in rows[at]]
    # A spare delimiter may end the header and not the rows, or the rows and not the header.
    usual = mode([len(row) for row in rows[at + 1 :] if row] or [len(names)])
    if not any(cell.strip() for row in rows[at:] for cell in row[min(usual, len(names)) :]):
        names = (names + [""] * usual)[:usual]
    elif _has_row_names(head.split("\n")[ends[at] :], rows[at + 1 :], len(names), delimiter):
        names = ["", *names]
    padded = delimiter + " " in head.split("\n")[ends[at] - 1]
    return names, CsvFormat(delimiter, ends[at], len(names), padded=padded)


def _has_row_names(
    lines: Sequence[str], rows: Sequence[Sequence[str]], width: int, delimiter: str
) -> bool:
    """Whether each row begins with a name that has no header, as from R's `write.table`.

    Names that are not quoted must be numbers, and no comma may part the cells: a decimal comma
    would give each row one cell more too.
    """
    rows = [row for row in rows[:-1] or rows if row]  # the head may end within a row
    names = {row[0] for row in rows if len(row) == width + 1}
    numbered = delimiter != "," and all(name.isdigit() for name in names)
    return 0 < len(names) == len(rows) and (numbered or lines[0].startswith('"'))


def _rows(file: TextFile, form: CsvFormat) -> Iterator[pa.RecordBatch]:
    ragged: deque[tuple[int, str]] = deque()
    line = form.skip + 1
    last = None
    for part in _parse(file, form, ragged):
        # Arrow leaves ragged rows out of its batches, and may have met some that lie further on.
        skipped = [number for number, _ in list(ragged)]
        lines = np.arange(line, line + len(part) + len(skipped))
        lines = lines[~np.isin(lines, skipped)][: len(part)] if skipped else lines
        line, last = int(lines[-1]) + 1, part
        yield batch(lines, [_unquoted(c) for c in part.columns] if form.padded else part.columns)
        if passed := [ragged.popleft() for number in skipped if number < line]:
            yield _mended(passed, form, file.name)
    if ragged:
        ending = _mended(list(ragged), form, file.name)
        if ending["fault"][-1].is_valid and not file.ends_in_newline():
            raise headers.cut_short(file.name, ragged[-1][0])
        yield ending
    elif last is not None:
        cell = last.columns[-1][-1].as_py() or ""
        if cell.endswith(("\n", "\r")) and form.delimiter in cell:
            raise _open_quote(file.name, line - 1)


def _parse(
    file: TextFile, form: CsvFormat, ragged: deque[tuple[int, str]]
) -> Iterator[pa.RecordBatch]:
    def keep(row: arrow_csv.InvalidRow) -> str:
        ragged.append((row.number, row.text))
        return "skip" if len(ragged) <= _MOST_RAGGED else "error"

    names = [f"c{i}" for i in range(form.width)]
    # Rows are numbered only when one thread parses them.
    read = arrow_csv.ReadOptions(
        use_threads=False,
        block_size=_BLOCK_BYTES,
        skip_rows=form.skip,
        column_names=names,
        encoding=file.encoding,
    )
    parse = arrow_csv.ParseOptions(
        delimiter=form.delimiter,
        quote_char=form.quote,
        newlines_in_values=bool(form.quote),
        ignore_empty_lines=False,
        invalid_row_handler=keep,
    )
    convert = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
    )
    with file.open() as stream:
        try:
            reader = arrow_csv.open_csv(stream, read, parse, convert)
        except pa.ArrowInvalid as error:
            if "Empty CSV" in str(error) or "Could not skip" in str(error):  # a header alone
                return
            raise
        yield from (part for part in reader if len(part))


def _unquoted(column: pa.Array) -> pa.Array:
    import pyarrow.compute

    return pyarrow.compute.replace_substring_regex(column, r'^ +"(.*)"$', r"\1")


def _mended(ragged: list[tuple[int, str]], form: CsvFormat, name: str) -> pa.RecordBatch:
    """Rows of the wrong width. Blank ones and those with spare empty cells are sound."""
    rows, faults = [], []
    for line, text in ragged:
        if text.count('"') % 2 and ("\n" in text or "\r" in text):
            raise _open_quote(name, line)
        cells = _cells(text, form)
        filled = max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)
        if filled == 0 or filled <= form.width <= len(cells):
            faults.append("")
        else:
            faults.append(f"it has {len(cells)} cells where the header has {form.width}")
            cells[form.width - 1 :] = [form.delimiter.join(cells[form.width - 1 :])]
        rows.append((cells + [""] * form.width)[: form.width])
    columns = [texts(column) for column in zip(*rows, strict=True)]
    return batch(np.array([line for line, _ in ragged]), columns, faults)


def _cells(text: str, form: CsvFormat) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=form.delimiter, skipinitialspace=True))
    except csv.Error:
        return [text]


def _open_quote(name: str, line: int) -> InputError:
    return headers.TruncatedError(
        f"{name}: a quote opens in line {line} and never closes; mend that line"
    )
