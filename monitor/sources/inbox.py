"""The files that a model's globs match. An idle cycle does little else, so it must be cheap."""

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
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from calwatch.config import Config, Database, Files, Model
from calwatch.errors import SourceError

_WILDCARD = re.compile(r"[*?[]")
_HIDDEN = (".", "_", "~", "#")
_NO_DATA = ("~", "._COPYING_", ".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload")
_NO_DATA += (".inprogress", ".swp", ".lock", ".done", ".crc", ".md5", ".sha256", ".toml")


class Found(NamedTuple):
    """Sorts in order of arrival."""

    modified: int
    name: str
    path: str
    size: int
    changed: int
    """Unlike `modified`, no copying tool can set it back."""


@dataclass(frozen=True)
class Inbox:
    predictions: list[Found]
    labels: list[Found]
    certificates: list[Found]

    def glance(self, model: Model) -> str:
        """Changes whenever a file or a setting does."""
        files = (self.predictions, self.labels, self.certificates)
        seen = [[(f.name, f.size, f.modified, f.changed) for f in some] for some in files]
        return hashlib.sha256(marshal.dumps([model.digest, seen], 2)).hexdigest()


class Folders:
    """One look at the file system, shared by the models of a cycle."""

    def __init__(self, config: Config) -> None:
        self._names = cache(_names)
        store = config.store.template.partition(":///")[2]
        ours = [store + ending for ending in ("", "-wal", "-shm", "-journal")]
        ours += [str(p) for m in config.models.values() for p in (m.publish, m.calibrator) if p]
        self._ours = {os.path.abspath(path) for path in ours}

    def inbox(self, model: Model) -> Inbox:
        certificates = self._found(model.certificates, set())
        taken = {found.path for found in certificates}
        predictions, labels = (self._found(s, taken) for s in (model.predictions, model.labels))
        return Inbox(predictions, labels, certificates)

    def _found(self, source: Files | Database | None, taken: set[str]) -> list[Found]:
        if not isinstance(source, Files):
            return []
        root = os.path.abspath(source.folder)
        matches = {
            path: name for pattern in source.patterns for name, path in self._matches(root, pattern)
        }
        theirs = ((n, path) for path, n in matches.items() if path not in self._ours)
        found = {file.path: file for name, path in theirs for file in self._files(name, path)}
        return sorted(file for file in found.values() if file.path not in taken)

    def _matches(self, root: str, pattern: str) -> Iterator[tuple[str, str]]:
        """Each match's name, as the pattern would spell it, and its path."""
        above, last = os.path.split(os.path.expanduser(pattern))
        if last == "**":
            above, last = os.path.join(above, last), "*"
        for folder in _folders(root, above):
            path = os.path.normpath(os.path.join(root, folder))
            prefix = os.path.join(folder, "")
            yield from ((prefix + n, f"{path}/{n}") for n in _among(self._names(path), last))

    def _files(self, name: str, path: str) -> Iterator[Found]:
        name = name if name.isascii() else name.encode(errors="backslashreplace").decode()
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return
        except OSError:  # reading it will say why
            yield Found(0, name, path, 0, 0)
            return
        if stat.S_ISREG(status.st_mode):
            yield Found(status.st_mtime_ns, name, path, status.st_size, status.st_ctime_ns)
        elif stat.S_ISDIR(status.st_mode) and name.endswith(".parquet"):  # as Spark writes them
            for part in _among(self._names(path), "*"):
                yield from self._files(f"{name}/{part}", f"{path}/{part}")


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
    """Hidden and temporary files match only a pattern that spells out their mark."""
    start = _WILDCARD.split(pattern, maxsplit=1)[0]
    near = names[bisect_left(names, start) : bisect_left(names, start + "\U0010ffff")]
    hidden = () if start else _HIDDEN
    no_data = () if pattern.endswith(_NO_DATA) else _NO_DATA
    return [
        name
        for name in fnmatch.filter(near, pattern)
        if not name.startswith(hidden) and not name.endswith(no_data)
    ]
