"""Finding the header row and a column in it, and the errors that callers tell apart."""

import difflib
import errno
import os
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from calwatch.errors import InputError

HEAD_ROWS = 60
"""The header is looked for among this many first rows."""

_NAME = re.compile(r"\s*[^\W\d]")


class NoIdsError(InputError):
    """The table lacks the column `id`, which some callers can do without."""


class MisnamedError(InputError):
    """The table seems to need these entries in the setting `columns`."""

    def __init__(self, message: str, columns: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.columns = columns or {}


class TruncatedError(InputError):
    """The file ends too soon, as one does that is still being written."""


class DiskFullError(InputError):
    """The temporary folder has no room to read the file."""


def damaged(name: str, cause: str) -> InputError:
    """The error for a library's failure to read a file. DuckDB gives only text to go by."""
    kind = DiskFullError if os.strerror(errno.ENOSPC) in cause else TruncatedError
    return kind(f"{name}: it is cut short or damaged ({cause}); export or copy it again")


def cut_short(name: str, line: int) -> TruncatedError:
    return TruncatedError(f"{name}: it is cut short in line {line}; export or copy it again")


def empty(name: str) -> TruncatedError:
    return TruncatedError(f"{name}: the file is empty; export it again")


def plain(header: str) -> str:
    """A header without its case, spacing and Unicode form: "Arrival Date " is arrival_date."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", header).strip().casefold())


def unnamed(place: int) -> str:
    """The name of a column that has no header, such as pandas' index or R's row names."""
    return f"column_{place + 1}"


def likeness(row: Sequence[str], expected: Collection[str]) -> tuple[int, int]:
    """How much a row looks like the header: its expected names, then its names of any kind."""
    names = {plain(cell) for cell in row[:2000] if len(cell) < 200 and _NAME.match(cell)}
    return len(names & {plain(name) for name in expected}), len(names)


def header_row(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """The position of the header, below any title or notes. The earliest wins a tie."""
    ranks = [likeness(row, expected) for row in rows]
    return ranks.index(max(ranks))


def position(headers: Sequence[str], wanted: str, source: str) -> int | None:
    found = [i for i, header in enumerate(headers) if header == wanted]
    found = found or [i for i, header in enumerate(headers) if plain(header) == plain(wanted)]
    found = found or [i for i, header in enumerate(headers) if (header or unnamed(i)) == wanted]
    if len(found) > 1:
        places = " and ".join(str(i + 1) for i in found)
        raise InputError(f"{source}: columns {places} are both named {wanted!r}; rename one")
    return found[0] if found else None


def lacking(headers: Sequence[str], wanted: str, source: str, role: str | None) -> InputError:
    """The error for an absent column; `role` is calwatch's name for it, if it has one."""
    named = [header for header in headers if header]
    listed = ", ".join(repr(header[:40]) for header in named[:20]) + ", ..." * (len(named) > 20)
    nearest = difflib.get_close_matches(wanted, named, n=1, cutoff=0.7)
    message = f"{source}: there is no column {wanted!r}; its columns are {listed or 'unnamed'}."
    if role:
        guess = nearest[0] if nearest else "NAME"
        message += (
            f" If it goes by another name, pass --column {role}={guess},"
            f' or set columns = {{ {role} = "{guess}" }} in the config.'
        )
    elif nearest:
        message += f" Did you mean {nearest[0]!r}?"
    return NoIdsError(message) if role == wanted == "id" else InputError(message)
