"""Finding which rows of a table have changed, however old their timestamps.

The table is cut into ranges: hours of its timestamp or, with none, by id. A range whose count or
checksum differs from last time is read again. Nothing is assumed about the order of commits.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path

from sqlalchemy import (
    TIMESTAMP,
    BigInteger,
    DateTime,
    String,
    and_,
    cast,
    func,
    literal,
    literal_column,
    or_,
    select,
    true,
)

from calwatch.core.times import DAY, EPOCH, Instant, as_datetime, instant
from calwatch.ingest.sources.database import (
    SERVERS,
    Relation,
    Sql,
    fetch,
    spool,
    stream,
)

_SMALL = 500_000
"""A table of up to this many rows is checked whole at each cycle."""
_RECENT = 2 * DAY
"""How much of a larger one is."""
_ID_RANGES, _IDS_PER_RANGE = 8192, 1024
_DATED = re.compile(r"\d{4}-\d\d-\d\d")

Checksums = dict[str, tuple[int, int | str]]
"""Each range's count of rows and checksum."""


@dataclass(frozen=True)
class RangesMark:
    ranges: Checksums
    swept: Instant
    """When the whole table was last checked."""


@dataclass(frozen=True)
class Survey:
    """How a table differs from its last mark."""

    changed: frozenset[str]
    shrunk: frozenset[str]
    """Those of the changed ranges that have fewer rows than before."""
    whole: bool
    """Whether every range was checked."""
    mark: RangesMark


class Ranges:
    def __init__(self, relation: Relation) -> None:
        self.relation = relation
        self.connection = relation.connection
        self.on_server = self.connection.dialect.name in SERVERS
        self.by_time = "ts" in relation.columns
        self.column = relation.columns["ts" if self.by_time else "id"]
        some = fetch(self.connection, select(self.column).where(self.column.is_not(None)).limit(1))
        self.sample = some[0][0] if some else None
        self.dated = self.by_time and bool(_DATED.match(str(self.sample)))
        # An hour of an ISO time, or nearly three of a number of seconds or of their fractions.
        self._width = 6 if str(self.sample)[:9].isdigit() else 13

    def survey(
        self, mark: RangesMark | None, now: Instant, recheck: int, floor: Instant | None = None
    ) -> Survey:
        """Compare with the last survey's mark. Nothing before `floor` is looked at."""
        before, swept = (mark.ranges, mark.swept) if mark else ({}, now)
        small = sum(count for count, _ in before.values()) <= _SMALL
        whole = small or not self.dated or not 0 <= now - swept < recheck
        since = floor if whole else max(min(now, swept) - _RECENT, floor or EPOCH)
        first = _day(since) if since is not None and self.dated else ""
        found = self._checksums(self.since(since))
        ranges = {key: value for key, value in before.items() if "" < key < first}
        ranges |= {key: value for key, value in found.items() if not "" < key < first}
        changed = frozenset(key for key in ranges if ranges[key] != before.get(key))
        shrunk = frozenset(
            key for key in changed if key in before and ranges[key][0] < before[key][0]
        )
        swept = now if whole and (changed or not small) else swept
        return Survey(changed, shrunk, whole, RangesMark(ranges, swept))

    def since(self, at: Instant | None) -> Sql:
        """A condition that an index or a partition can serve. It spares a day, for time zones."""
        if at is None or not self.dated:
            return true()
        return or_(self.column >= self._midnight(at - DAY), self.column.is_(None))

    def before(self, at: Instant) -> Sql:
        return self.column < self._midnight(at + 2 * DAY) if self.dated else true()

    def among(self, keys: Collection[str]) -> Sql:
        """On a server, the rows of these ranges. Elsewhere, those and others."""
        earliest = min((key for key in keys if key), default="")
        near = self.since(_start(earliest))
        return and_(near, self._key().in_(sorted(keys))) if self.on_server else near

    def spool(self, keys: Collection[str], path: Path) -> None:
        """Add the rows of these ranges to a CSV file."""
        query = select(*self.relation.columns.values()).where(self.among(keys))
        if self.on_server:
            spool(self.connection, query, path)
            return
        at = self._place()
        for rows in stream(self.connection, query):
            self.relation.append(path, (row for row in rows if self._key_of(row[at]) in keys))

    def _checksums(self, where: Sql) -> Checksums:
        columns = self.relation.columns.values()
        if self.on_server:
            cells = (cell.label(f"c{i}") for i, cell in enumerate(columns))
            keyed = select(self._key().label("k"), *cells).where(where).subquery("keyed")
            row = func.row(*list(keyed.c)[1:])
            postgresql = self.connection.dialect.name == "postgresql"
            checksum = func.sum(self._hash(row)) if postgresql else func.to_hex(func.checksum(row))
            query = select(keyed.c.k, func.count(), checksum).group_by(keyed.c.k)
            return {key: (count, str(sum_)) for key, count, sum_ in fetch(self.connection, query)}
        found: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        at = self._place()
        for rows in stream(self.connection, select(*columns).where(where)):
            for row in map(tuple, rows):  # type: ignore[assignment]
                totals = found[self._key_of(row[at])]
                totals[0] += 1
                # Squared, as the sums of a linear code can miss two rows that swap values.
                totals[1] += zlib.crc32(repr(row).encode()) ** 2
        return {key: (count, checksum) for key, (count, checksum) in found.items()}

    def _key(self) -> Sql:
        if self.by_time:
            key: Sql = func.substr(cast(self.column, String), 1, self._width)
        elif isinstance(self.sample, int):
            key = cast(
                func.mod(cast(self.column, BigInteger) // _IDS_PER_RANGE, _ID_RANGES), String
            )
        else:
            key = cast(func.mod(self._hash(self.column), _ID_RANGES // 2), String)
        return func.coalesce(key, literal_column("''"))

    def _key_of(self, value: object) -> str:
        if value is None:
            return ""
        if self.by_time:
            return str(value)[: self._width]
        number = (
            value // _IDS_PER_RANGE if isinstance(value, int) else zlib.crc32(f"{value}".encode())
        )
        return str(number % _ID_RANGES)

    def _hash(self, value: Sql) -> Sql:
        text = cast(value, String)
        if self.connection.dialect.name == "postgresql":
            return func.hashtextextended(text, 0)
        return func.crc32(func.to_utf8(text))

    def _place(self) -> int:
        return list(self.relation.columns).index("ts" if self.by_time else "id")

    def _midnight(self, at: Instant) -> Sql:
        if self.on_server and isinstance(self.sample, date):
            return cast(literal(_day(at)), DateTime)
        return midnight(_day(at), self.sample)


def midnight(day: str, sample: object) -> Sql:
    """The start of a day in the type of a column's `sample`, as BigQuery compares no other."""
    if not isinstance(sample, date):
        return literal(day)
    if not isinstance(sample, datetime):
        return literal(date.fromisoformat(day))
    start = datetime.combine(date.fromisoformat(day), time())
    if sample.tzinfo is None:
        return literal(start)
    return literal(start.replace(tzinfo=UTC), TIMESTAMP(timezone=True))


def _day(at: Instant) -> str:
    return as_datetime(max(at, EPOCH)).date().isoformat()


def _start(key: str) -> Instant | None:
    try:
        return at if (at := instant(key[:10])) > 2 * DAY else None
    except ValueError:
        return None
