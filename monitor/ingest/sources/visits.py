"""Which files need reading, and what becomes of one that cannot be read.

Each file has a mark, which outlives it, so that its content is known under any other name. Marks
of files long gone are archived, where only the very same content finds them.
"""

import hashlib
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, MutableMapping
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from calwatch.core.times import SECOND, clock
from calwatch.engine.findings import Finding
from calwatch.errors import InputError, SourceError
from calwatch.ingest.sources.inbox import Found
from calwatch.ingest.sources.snapshot import Original, Part, UnfinishedError, by_size
from calwatch.store.marks import ARCHIVE, LINE
from calwatch.tables.raw import PARQUET

PATIENCE = 600 * SECOND
"""How long an unfinished file may lie unchanged before it is reported."""

_PARTS_PER_FILE = 256
_GONE_FILES = 1000
_LOOKS_UNFINISHED = re.compile("cut short|the file is empty|never closes|workbook cannot be read")


@dataclass(frozen=True)
class Notice:
    finding: Finding
    occasion: object
    """The same for the same fault, whenever and however often it is met."""


class Visits:
    """The files of one feed: predictions, labels or certificates."""

    def __init__(
        self, feed: str, settings: object, marks: MutableMapping[str, Any], now: int, patience: int
    ) -> None:
        self.feed, self.marks, self.now, self.patience = feed, marks, now, patience
        self.how = hashlib.sha256(repr(settings).encode()).hexdigest()[:16]
        self.notices: list[Notice] = []
        self.waiting = False
        self._known: dict[int, dict[str, Part]] | None = None

    @property
    def known(self) -> dict[int, dict[str, Part]]:
        """All content that has been read under the present settings, by size and digest."""
        if self._known is None:
            ours = (m for key, m in self.marks.items() if key.startswith(f"{self.feed}:"))
            parts = [Part(*p) for m in ours if m["how"] == self.how for p in m["parts"]]
            self._known = by_size(sorted(parts, key=lambda part: part.order))
        return self._known

    @cached_property
    def _orders(self) -> Iterator[int]:
        orders = (part.order for parts in self.known.values() for part in parts.values())
        return count(max(orders, default=0) + 1)

    def parts(self, found: Found) -> list[Part]:
        """What has been read under a file's name and the present settings, the latest last."""
        return [Part(*values) for values in self._mark(found).get("parts", ())]

    def former_parts(self, found: Found) -> list[Part]:
        """The same for a file that was last read under other settings."""
        mark = self.marks.get(self._key(found))
        return [Part(*p) for p in mark["parts"]] if mark and mark["how"] != self.how else []

    def unchanged(self, files: Iterable[Found]) -> set[str]:
        """The digests of what has been read from those files that still lie as they did."""
        same = (found for found in files if self._mark(found).get("stamp") == found.stamp)
        return {part.digest for found in same for part in self.parts(found)}

    def due(self, files: Iterable[Found]) -> list[Found]:
        """Those that have changed, or are being retried."""
        marked = ((found, self._mark(found)) for found in files)
        return [f for f, mark in marked if mark.get("stamp") != f.stamp or "since" in mark]

    def visit(
        self,
        files: Iterable[Found],
        read: Callable[[Original, bool], None],
        headers: Container[str] = (),
    ) -> None:
        """Call `read(file, overdue)` on each that is due. A refusal does not stop the others."""
        for found in self.due(files):
            mark, stamp = self._mark(found), found.stamp
            since = min(mark["since"], self.now) if mark.get("stamp") == stamp else self.now
            # The file's own age is by the real clock, whatever time the cycle is run at.
            overdue = max(self.now - since, clock() - found.modified // 1000) >= self.patience
            original, state = None, dict[str, Any]()
            try:
                original = Original(found, headers)
                read(original, overdue)
            except InputError as error:
                state = self._fault(found, original, error, overdue, since)
            parts = self._mark(found).get("parts", [])
            if (new := {"how": self.how, "stamp": stamp, "parts": parts, **state}) != mark:
                self.marks[self._key(found)] = new

    def remember(self, found: Found, part: Part) -> None:
        mark, part = self._mark(found), replace(part, order=next(self._orders))
        others = (p for p in mark.get("parts", ()) if p[1] != part.digest)
        parts = [*others, list(astuple(part))][-_PARTS_PER_FILE:]
        self.marks[self._key(found)] = {**mark, "how": self.how, "parts": parts}
        self.known.setdefault(part.size, {})[part.digest] = part

    def refusals(self, present: Iterable[Found]) -> list[list[str]]:
        """The name of each file that stands refused, and why."""
        marked = ((found.name, self._mark(found)) for found in present)
        return [[name, mark["told"]] for name, mark in marked if "told" in mark]

    def archive(self, present: Iterable[Found]) -> None:
        """So that a cycle's cost does not grow with every file that ever came."""
        ours = {key for key, mark in self.marks.items() if mark and key.startswith(f"{self.feed}:")}
        gone = sorted(
            ours - set(map(self._key, present)), key=lambda key: self.marks[key]["stamp"][2]
        )
        for key in gone[: max(len(gone) - _GONE_FILES, 0)]:
            mark, self.marks[key] = self.marks[key], None
            for part in (Part(*values) for values in mark["parts"]):
                self.marks[self.archived(part, mark["how"])] = True
                if self.marks.get(line := f"{LINE}{self.feed}:{part.digest}"):
                    self.marks[line] = None

    def archived(self, part: Part, how: str | None = None) -> str:
        """The key under which the archive would hold it."""
        return f"{ARCHIVE}{self.feed}:{how or self.how}:{part.digest}"

    def notify(self, found: Found, cause: str, summary: str, occasion: object) -> None:
        details = {"source": found.name, "table": self.feed}
        finding = Finding("data_quality", cause, summary, details=details)
        self.notices.append(Notice(finding, [self.feed, self.how, occasion]))

    def _fault(
        self, found: Found, original: Original | None, error: InputError, overdue: bool, since: int
    ) -> dict[str, Any]:
        """What the mark holds of a fault: `since` while it is retried, `told` once reported."""
        if "No space left" in str(error):
            raise SourceError(f"the temporary folder is full, so {found.name} cannot be read")
        told = {key: value for key, value in self._mark(found).items() if key == "told"}
        if found.changed and not os.path.lexists(found.path):
            return {"since": since, **told}
        # A fault of the disk or of permissions may pass while the file stays as it is.
        passing = isinstance(error, UnfinishedError) and not looks_unfinished(error)
        if not overdue and _may_be_unfinished(original, error):
            self.waiting = True
            return {"since": since, **told}
        self.waiting |= passing
        if _cause(told.get("told", "")) != _cause(str(error)):
            self.notify(found, "file_refused", f"Could not read {error}", _identity(found))
        return {"told": str(error)} | ({"since": since} if passing else {})

    def _key(self, found: Found) -> str:
        return f"{self.feed}:{found.name}"

    def _mark(self, found: Found) -> dict[str, Any]:
        mark: dict[str, Any] = self.marks.get(self._key(found)) or {}
        return mark if mark.get("how") == self.how else {}


def looks_unfinished(error: InputError) -> bool:
    return bool(_LOOKS_UNFINISHED.search(str(error)))


def _cause(reason: str) -> str:
    """A refusal without its numbers and examples, which change as a file grows."""
    return re.sub(r"\d[\d,]*|\(.*\)", "", reason)


def _may_be_unfinished(original: Original | None, error: InputError) -> bool:
    if (
        original
        and original.kind in PARQUET
        and not b"PAR1".startswith(original.magic.strip(b"\0"))
    ):
        return False
    return isinstance(error, UnfinishedError) or looks_unfinished(error)


def _identity(found: Found) -> object:
    """The file's content or, if it shows none, its name."""
    try:
        with Path(found.path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() if found.size else found.name
    except OSError:
        return found.name
