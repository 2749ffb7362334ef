"""The files that a model's globs match: listing them, and opening them.

An idle cycle does little else than list them, so that must be cheap.
"""

# ruff: noqa: PTH100 PTH111 PTH116 PTH118 PTH207 PTH208
# Not pathlib, which costs more than the system calls do.
import fnmatch
import glob
import hashlib
import marshal
import os
import re
import stat
from bisect import bisect_left
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache, lru_cache
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from calwatch.config import Config, Database, Files, Model
from calwatch.errors import SourceError
from calwatch.store.database import REVISION
from calwatch.tables.folders import HIDDEN, NO_DATA, partition_of

_WILDCARD = re.compile(r"[*?[]")


class InboxFile(NamedTuple):
    """A file as it was listed, with times in nanoseconds. Files sort in order of arrival."""

    modified: int
    name: str
    path: str
    size: int
    changed: int
    """Unlike `modified`, no copying tool can set it back. On Windows it is the creation time."""

    @property
    def partition(self) -> dict[str, str | None]:
        return partition_of(self.path) if "=" in self.path else {}

    @property
    def stamp(self) -> tuple[int | str, ...]:
        """Changes whenever the file does, or the columns that its path gives it."""
        return self.size, self.modified, self.changed, *self.partition

    def open(self) -> BufferedReader:
        return Path(self.path).open("rb")

    def is_unchanged(self) -> bool:
        """Whether it still is as it was listed."""
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns, status.st_ctime_ns) == self.stamp[:3]

    def has_vanished(self) -> bool:
        return bool(self.changed) and not os.path.lexists(self.path)


@dataclass(frozen=True)
class Inbox:
    predictions: list[InboxFile]
    labels: list[InboxFile]
    certificates: list[InboxFile]

    def digest(self, model: Model) -> str:
        """Changes whenever a file, a setting or the store's schema does."""
        files = (self.predictions, self.labels, self.certificates)
        seen = [list(map(tuple, some)) for some in files]
        return hashlib.sha256(marshal.dumps([REVISION, model.digest, seen], 2)).hexdigest()


class Folders:
    """One listing of each folder, shared by the models of a cycle."""

    def __init__(self, config: Config) -> None:
        self._names = cache(_names)
        store = config.store.template.partition(":///")[2]
        ours = [store + ending for ending in ("", "-wal", "-shm", "-journal")]
        ours += [str(p) for m in config.models.values() for p in (m.publish, m.calibrator) if p]
        self._ours = {os.path.abspath(path) for path in ours}

    def inbox(self, model: Model) -> Inbox:
        certificates = self._files(model.certificates, ())
        taken = {file.path for file in certificates}
        predictions = self._files(model.predictions, taken)
        return Inbox(predictions, self._files(model.labels, taken), certificates)

    def _files(self, source: Files | Database | None, taken: Container[str]) -> list[InboxFile]:
        if not isinstance(source, Files):
            return []
        found: dict[str, InboxFile] = {}
        for pattern in source.patterns:
            root, above, last = _split(source.folder.absolute(), pattern)
            for folder in _folders(root, above):
                self._add(found, *_place(root, folder), last)
        return sorted(
            f for path, f in found.items() if path not in self._ours and path not in taken
        )

    def _add(self, found: dict[str, InboxFile], prefix: str, folder: str, pattern: str) -> None:
        """The empty pattern is for a folder that is a table: its files at any depth."""
        for entry in _among(self._names(folder), pattern):
            name, path = prefix + entry, f"{folder}/{entry}"
            if not name.isascii():
                name = name.encode(errors="backslashreplace").decode()
            try:
                status = os.stat(path)
            except FileNotFoundError:
                continue
            except OSError:  # reading it will say why
                found[path] = InboxFile(0, name, path, 0, 0)
                continue
            if stat.S_ISREG(status.st_mode) and (pattern or status.st_size):
                found[path] = InboxFile(
                    status.st_mtime_ns, name, path, status.st_size, status.st_ctime_ns
                )
            elif stat.S_ISDIR(status.st_mode) and _is_table(entry, pattern):
                self._add(found, f"{name}/", path, "")


def _is_table(folder: str, pattern: str) -> bool:
    """A wildcard passes over folders such as `done`, but not those that Spark or Hive write."""
    return not _WILDCARD.search(pattern) or "=" in folder or folder.endswith(".parquet")


@cache
def _split(root: Path, pattern: str) -> tuple[str, str, str]:
    """The folder that it starts from, then the pattern for folders and the one for names."""
    above, last = os.path.split(os.path.expanduser(pattern))
    if last == "**":
        above, last = os.path.join(above, last), "*"
    return os.path.abspath(root), above, last


@lru_cache(4096)
def _place(root: str, folder: str) -> tuple[str, str]:
    """What its files' names begin with, as the pattern would spell them, and its path."""
    return os.path.join(folder, ""), os.path.normpath(os.path.join(root, folder))


def _folders(root: str, pattern: str) -> list[str]:
    if not _WILDCARD.search(pattern):
        return [pattern]
    found = glob.glob(pattern + "/", root_dir=root, recursive=True)
    if pattern == "**":  # which glob leaves out
        found.append("")
    return [folder for folder in found if "_temporary" not in folder.split("/")]


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise SourceError(f"the folder {folder} cannot be read: {error.strerror}") from None


def _among(names: list[str], pattern: str) -> list[str]:
    if not pattern:
        return [*_among(names, "*"), *_among(names, "_*=*")]
    start, matches, hidden, no_data = _compiled(pattern)
    near = names[bisect_left(names, start) : bisect_left(names, start + "\U0010ffff")]
    return [n for n in near if matches(n) and not n.startswith(hidden) and not n.endswith(no_data)]


@cache
def _compiled(
    pattern: str,
) -> tuple[str, Callable[[str], object], tuple[str, ...], tuple[str, ...]]:
    """Hidden and temporary files match only a pattern that spells out their mark."""
    start = _WILDCARD.split(pattern, maxsplit=1)[0]
    matches = re.compile(fnmatch.translate(pattern)).match
    return start, matches, () if start else HIDDEN, () if pattern.endswith(NO_DATA) else NO_DATA
