"""Reading what has changed in a table or query."""

from dataclasses import dataclass, replace
from pathlib import Path

from calwatch.config import Database
from calwatch.errors import InputError, SourceError
from calwatch.ingest.readings import digest_of, settings_for
from calwatch.ingest.sources.database import append_rows, connect, relation, url_of
from calwatch.ingest.sources.poll import Poll
from calwatch.ingest.sources.ranges import Ranges, RangesMark
from calwatch.ingest.sources.snapshot import outwait_tick
from calwatch.tables.columns import Table

_CONTEXT_ROWS = 1000
"""Read along with the changed rows, so that a few bad ones alone are not a table to refuse."""


@dataclass(frozen=True)
class TableMark(RangesMark):
    how: str
    """See `how_read`."""
    stamp: list[int] | None
    """The size and times of a SQLite file, while they vouch for the whole table."""


@dataclass(frozen=True)
class TableSource:
    table: Table
    database: Database

    def read(self, poll: Poll) -> None:
        """Copy the changed ranges to a CSV file, and read that as any other."""
        table, database, reading = self.table, self.database, poll.model.reading
        setting, key = f"models.{poll.model.name}.{table}", f"table:{table}"
        how = how_read(database, settings_for(table, reading))
        former = poll.marks.get(key, TableMark)
        mark = former if former and former.how == how else None
        stamp = _stamp(database, setting)
        if stamp and mark and stamp == mark.stamp:
            return
        with connect(database, setting, first=not mark) as connection:
            rows = relation(connection, database, table, reading)
            ranges = Ranges(rows)
            survey = ranges.survey(mark, poll.now, database.recheck)
            # Old rows that were not checked may hold a change that the stamp would hide for good.
            new = TableMark(**vars(survey.mark), how=how, stamp=stamp if survey.whole else None)
            if new != mark:
                poll.marks[key] = new
            if not survey.changed:
                return
            path = poll.scratch / f"{table}.csv"
            append_rows(path, [[column.name for column in rows.columns.values()]])
            context = rows.spool_some(_CONTEXT_ROWS, path) if mark else 0
            ranges.spool(survey.changed, path)
        if former and not mark:
            poll.intake.reread.add((table, rows.name))
        try:
            poll.intake.stage(table, path, rows.name, replace(reading, encoding="utf-8"))
        except InputError as error:
            raise SourceError(f"{setting}: {error}") from None
        poll.intake.trim(0, shift=-1 - context)
        if "id" not in rows.columns and "trials" in rows.columns:
            poll.intake.restate(rows.name)
        poll.intake.take(table, rows.name)


def how_read(source: Database, *settings: object) -> str:
    """A digest that leaves out the URL: a new password or host does not make the rows new."""
    return digest_of((source.table, source.query, *settings))


def _stamp(source: Database, setting: str) -> list[int] | None:
    """A table in a SQLite file cannot change unless the file does. A query may read the clock."""
    url = url_of(source, setting)
    if url.get_backend_name() != "sqlite" or source.query:
        return None
    try:
        files = [Path(f"{url.database}{ending}") for ending in ("", "-wal")]
        stats = [file.stat() for file in files if file is files[0] or file.exists()]
    except OSError:
        return None
    # A copy can keep its modification time, and on Windows st_ctime is the time of creation.
    stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    outwait_tick(max(max(times) for _, *times in stamps))
    return [number for stamp in stamps if stamp[0] for number in stamp]
