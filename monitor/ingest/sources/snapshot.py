"""A private copy of what is new in a file, which no writer can change while it is parsed."""

import gzip
import hashlib
import os
import time
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING

from calwatch.errors import InputError, SourceError
from calwatch.ingest.sources.inbox import Found
from calwatch.tables.headers import plain
from calwatch.tables.raw import PARQUET, WORKBOOKS, kind_of

if TYPE_CHECKING:
    from hashlib import _Hash

_BLOCK = 1 << 20
_CONTEXT = 1 << 16
"""A file's first bytes go with each addition: they hold its header, and show its style."""


class UnfinishedError(InputError):
    """The file cannot be read now, but may be in a moment."""


@dataclass(frozen=True)
class Part:
    """The first `size` bytes of a file, unzipped."""

    size: int
    digest: str
    tail: int = 0
    """The bytes after its last newline."""
    lines: int = 0
    plain: bool = False
    """Whether every row is one line, so that reading can resume in the middle."""
    heads: Sequence[int] = ()
    """See `Copy.heads`."""
    order: int = 0
    """Higher for a part that was read later."""


@dataclass(frozen=True)
class Match:
    """A known part with which a file begins."""

    part: Part
    following: bytes
    """The next byte, if there is one."""
    hasher: "_Hash"

    @property
    def continued(self) -> bool:
        """Whether the part's last line has turned out to be cut short."""
        return self.part.tail > 0 and self.following not in (b"", b"\r", b"\n")


@dataclass(frozen=True)
class Copy:
    path: Path
    whole: Part
    complete: Part | None
    """Up to the last newline, if there is a new one."""
    newlines: int
    skipped: int
    """The lines of the file that the copy leaves out."""

    def heads(self) -> list[int]:
        """Checksums of the first 2, 4, 8, ... lines, by which the start of a copy is known."""
        with self.path.open("rb") as file:
            lines = file.read(_CONTEXT // 2).split(b"\n")[:-1]
        return [zlib.crc32(b"".join(lines[: 2**n])) for n in range(1, len(lines).bit_length())]

    def without_tail(self) -> "Copy":
        assert self.complete
        os.truncate(self.path, self.path.stat().st_size - self.whole.tail)
        return Copy(self.path, self.complete, self.complete, self.newlines, self.skipped)


class Original:
    """A file as it lies in the inbox."""

    def __init__(self, found: Found, headers: Container[str] = ()) -> None:
        """Partition columns with one of these plain `headers` count as part of its content."""
        self.found = found
        read = [pair for pair in found.partition.items() if plain(pair[0]) in headers]
        self._seed = repr(read).encode() if read else b""
        self.kind = kind_of(Path(found.name))
        outwait_tick(found.changed)
        outwait_tick(found.modified)
        with self._open() as stream:
            self.magic = stream.read(4)
        self.is_text = self.magic != b"PAR1" and self.kind not in PARQUET | WORKBOOKS

    def matches(self, known: Mapping[int, Mapping[str, Part]]) -> list[Match]:
        """Given parts by size and digest, those with which the file begins, shortest first."""
        found, hasher = [], hashlib.sha256(self._seed)
        with self._open() as stream:
            for size in sorted(known):
                if not _feed(hasher, stream, size):
                    break
                if part := known[size].get(_digest(hasher)):
                    found.append(Match(part, stream.peek(1)[:1], hasher.copy()))  # type: ignore[attr-defined]
        return [match for match in found if self.is_text or not match.following]

    def copy(self, folder: Path, resume: Match | None = None) -> Copy:
        """All of the file or, where that is safe, its first lines and those from `resume` on."""
        path = folder / f"copy{self.kind}"
        if (
            resume is None
            or not resume.part.plain
            or resume.part.size - resume.part.tail <= _CONTEXT
        ):
            copy = self._write(path, b"", None)
        else:
            with self._open() as stream:
                context = stream.read(_CONTEXT)
                stream.seek(resume.part.size - resume.part.tail)
                context = context[: context.rfind(b"\n") + 1] + stream.read(resume.part.tail)
            copy = self._write(path, context, resume)
        if not self._unchanged() and not self.matches(by_size([copy.whole])):
            raise UnfinishedError(f"{self.found.name}: it changed while it was being read")
        return copy

    def _write(self, path: Path, context: bytes, resume: Match | None) -> Copy:
        start = resume.part if resume else Part(0, "")
        hasher = resume.hasher.copy() if resume else hashlib.sha256(self._seed)
        size, complete, newlines = start.size, None, context.count(b"\n")
        skipped = start.lines - bool(start.tail) - newlines
        try:
            with path.open("wb") as target:
                target.write(context)
                for block in self._blocks(start.size):
                    target.write(block)
                    end = block.rfind(b"\n") + 1 if self.is_text else len(block)
                    hasher.update(memoryview(block)[:end])
                    complete = Part(size + end, _digest(hasher)) if end else complete
                    hasher.update(memoryview(block)[end:])
                    size += len(block)
                    newlines += self.is_text and block.count(b"\n")
        except OSError as error:
            raise SourceError(f"the temporary folder cannot be written: {error}") from None
        tail = size - (complete.size if complete else start.size - start.tail)
        return Copy(path, Part(size, _digest(hasher), tail), complete, newlines, skipped)

    def _blocks(self, start: int) -> Iterator[bytes]:
        with self._open() as stream:
            stream.seek(start)
            while block := stream.read(_BLOCK):
                yield block

    def _unchanged(self) -> bool:
        try:
            status = Path(self.found.path).stat()
        except OSError:
            return False
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] == self.found.stamp[:3]

    @contextmanager
    def _open(self) -> Iterator[BufferedIOBase]:
        try:
            with Path(self.found.path).open("rb") as file, gzip.GzipFile(fileobj=file) as unzipped:
                yield unzipped if file.peek(2)[:2] == b"\x1f\x8b" else file
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
            raise UnfinishedError(f"{self.found.name}: {cause}; check the file") from None


def by_size(parts: Iterable[Part]) -> dict[int, dict[str, Part]]:
    known: dict[int, dict[str, Part]] = {}
    for part in parts:
        known.setdefault(part.size, {})[part.digest] = part
    return known


def _feed(hasher: "_Hash", stream: BufferedIOBase, to: int) -> bool:
    while left := to - stream.tell():
        if not (block := stream.read(min(left, _BLOCK))):
            return False
        hasher.update(block)
    return True


def _digest(hasher: "_Hash") -> str:
    return hasher.hexdigest()[:32]


def outwait_tick(changed: int) -> None:
    """A second write within one tick of the file system's clock would leave the same times."""
    tick = 10**9 if changed % 10**9 == 0 else 10**7
    if 0 <= (age := time.time_ns() - changed) < tick:
        time.sleep((tick - age) / 1e9)
