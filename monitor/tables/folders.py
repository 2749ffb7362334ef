"""A folder or a glob as one table: which files it holds, and the columns in their paths."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from calwatch.core.paths import refuse_url
from calwatch.errors import InputError

HIDDEN = (".", "_", "~", "#")
"""The beginnings of names that hold no data, such as _SUCCESS and _temporary."""
NO_DATA = (
    *("~", "._COPYING_", ".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload"),
    *(".inprogress", ".swp", ".lock", ".done", ".crc", ".md5", ".sha256"),
    *(".toml", ".md", ".html", ".pdf"),
)
"""The endings of unfinished files, of checksums and of documents."""

_WILDCARD = re.compile(r"[*?[]")
_MISSING = "__HIVE_DEFAULT_PARTITION__"
_TRANSACTION_LOGS = {
    "a Delta": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/*.metadata.json",
}


def data_files(source: str | os.PathLike[str]) -> list[Path]:
    """The files of a folder, at any depth, or of a glob, by name. Any other path is one file."""
    refuse_url(source)
    path = Path(source)
    if os.path.isdir(path):  # noqa: PTH112  (unlike Path.is_dir, it never raises)
        refuse_lakehouse(path)
        matches = [path]
    elif _WILDCARD.search(str(path)) and not os.path.lexists(path):
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        matches = [match for match in found if _is_wanted(match, path)]
    else:
        return [path]
    files = sorted({file for match in matches for file in _files_under(match)})
    for folder in {file.parent for file in files}:
        refuse_lakehouse(folder)
    return files


def partition_of(file: str | os.PathLike[str]) -> dict[str, str | None]:
    """The columns that a file's folders name as key=value. None is a missing value."""
    pairs = (folder.partition("=") for folder in Path(file).parent.parts)
    return {
        unquote(key): None if value in (_MISSING, "") else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }


def refuse_lakehouse(folder: Path) -> None:
    """Refuse a folder in a table whose log, not its files, says which rows are live."""
    for root in (resolved := folder.resolve(), *resolved.parents):
        for kind, log in _TRANSACTION_LOGS.items():
            if glob.glob(log, root_dir=root):  # noqa: PTH207
                raise InputError(
                    f"{root}: it is {kind} table, whose files also hold deleted and overwritten"
                    " rows. Export its live rows to plain Parquet, and name that"
                )


def _is_wanted(match: Path, pattern: Path) -> bool:
    """A hidden or unfinished file matches only a pattern that spells out its mark."""
    spelt = tuple(part[0] for part in pattern.parts if _WILDCARD.search(part))
    found = (part for part in match.parts if part not in pattern.parts)
    if any(_is_hidden(part) and not part.startswith(spelt) for part in found):
        return False
    return pattern.name.endswith(NO_DATA) or not match.name.endswith(NO_DATA)


def _is_hidden(name: str) -> bool:
    return name.startswith(HIDDEN) and not (name.startswith("_") and "=" in name)


def _files_under(path: Path) -> Iterator[Path]:
    """Spark leaves a file of no bytes for a task that had no rows."""
    try:
        if path.is_dir():
            for entry in path.iterdir():
                if not _is_hidden(entry.name) and not entry.name.endswith(NO_DATA):
                    yield from _files_under(entry)
        elif path.stat().st_size:
            yield path
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
