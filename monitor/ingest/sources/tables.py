"""Reading what has changed in a table or query."""

import hashlib
from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from calwatch.config import Database, Model
from calwatch.errors import InputError, SourceError
from calwatch.ingest.intake import Intake
from calwatch.ingest.sources.database import append_rows, connect, relation, url_of
from calwatch.ingest.sources.files import settings_for
from calwatch.ingest.sources.ranges import Ranges
from calwatch.ingest.sources.snapshot import outwait_tick
from calwatch.tables import Reading
from calwatch.tables.reading import Table

_CONTEXT_ROWS = 1000
"""Read along with the changed rows, so that a few bad ones alone are not a table to refuse."""


@dataclass(frozen=True)
class Changes:
    table: Table
    name: str
    path: Path
    context: int

    def add_to(self, intake: Intake) -> None:
        reading: Reading = replace(intake.model.reading, encoding="utf-8")
        try:
            intake.stage(self.table, self.path, self.name, reading)
        except InputError as error:
            raise SourceError(f"models.{intake.model.name}.{self.table}: {error}") from None
        intake.trim(0, shift=-1 - self.context)
        intake.take(self.table, self.name)


def changes(
    model: Model,
    table: Table,
    source: Database,
    marks: MutableMapping[str, Any],
    now: int,
    scratch: Path,
) -> Changes | None:
    """Copy the changed ranges to a file, and note in `marks` what the table then held."""
    setting, key = f"models.{model.name}.{table}", f"table:{table}"
    how = how_read(source, settings_for(table, model.reading))
    mark = marks[key] if marks.get(key, {}).get("how") == how else {}
    stamp = _stamp(source, setting)
    if stamp and stamp == mark.get("stamp"):
        return None
    with connect(source, setting, first=not mark) as connection:
        rows = relation(connection, source, table, model.reading)
        ranges = Ranges(rows)
        survey = ranges.survey(mark, now, source.recheck)
        # Old rows that were not checked may hold a change that the stamp would hide for good.
        new = survey.mark | {"how": how, "stamp": stamp if survey.whole else None}
        if new != mark:
            marks[key] = new
        if not survey.changed:
            return None
        path = scratch / f"{table}.csv"
        append_rows(path, [[column.name for column in rows.columns.values()]])
        context = rows.spool_some(_CONTEXT_ROWS, path) if mark else 0
        ranges.spool(survey.changed, path)
    return Changes(table, rows.name, path, context)


def how_read(source: Database, *settings: object) -> str:
    """The URL is left out: a new password or host does not make the rows new."""
    return hashlib.sha256(repr((source.table, source.query, *settings)).encode()).hexdigest()[:16]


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
