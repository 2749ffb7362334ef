"""A last line with no newline after it.

"p7,0.3" may end a finished file, or be the start of "p7,0.35". Nothing tells them apart, so the row
is taken on trust, with a note of how to take it back should the line go on.
"""

from collections.abc import Iterator, MutableMapping
from dataclasses import asdict, astuple
from typing import Any

from calwatch.ingest.intake import Intake, contradicts
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.retraction import Claim, Statement, retract, statements_of, stored_row
from calwatch.ingest.sources.inbox import Found
from calwatch.ingest.sources.snapshot import Part
from calwatch.store import Store, marks, models
from calwatch.tables import literal
from calwatch.tables.reading import Table
from calwatch.tables.sql import first_row


class LastLines:
    def __init__(self, intake: Intake, read: MutableMapping[str, Any], store: Store | None) -> None:
        self.intake, self.marks, self.store = intake, read, store
        self._open = {
            key: mark for key, mark in read.items() if mark and key.startswith(marks.LINE)
        }
        self._unstored: dict[str, int] = {}
        """The position in the intake of each line that it has yet to store."""

    def parts(self, table: Table, found: Found) -> Iterator[Part]:
        """The parts whose last line is on trust, and may go on in this file."""
        for key, mark in self._open.items():
            if key.startswith(marks.LINE + table) and self.is_from(
                table, Part(*mark["part"]), found
            ):
                yield Part(*mark["part"])

    def is_from(self, table: Table, part: Part, found: Found) -> bool:
        mark = self._open.get(_key(table, part))
        return part.lines > 2 or (mark is not None and mark["name"] == found.name)

    def has(self, table: Table, part: Part) -> bool:
        """Whether its last line is on trust already."""
        return _key(table, part) in self._open

    def is_bad(self, table: Table, line: int) -> bool:
        """Whether the staged line would be set aside."""
        db = self.intake.db
        if first_row(db, f"SELECT 1 FROM staged_bad WHERE line = {line}"):
            return True
        if table == "labels" or not (
            row := first_row(db, f"SELECT id FROM staged WHERE line = {line} AND id NOT NULL")
        ):
            return False
        others = " UNION ALL ".join(self._other_predictions(row[0], line))
        clash = (
            f"SELECT 1 FROM staged a, ({others}) f WHERE line = {line} AND {contradicts('a', 'f')}"
        )
        return bool(first_row(db, clash))

    def trust(self, table: Table, part: Part, found: Found) -> None:
        """Note what the staged line is about to change."""
        db, line, key = self.intake.db, part.lines, _key(table, part)
        row = first_row(db, f"SELECT id, ts, label FROM staged WHERE line = {line} AND id NOT NULL")
        if not row or key in self._open:
            return
        id_, ts, label = row
        first = table == "predictions" and not any(
            first_row(db, query) for query in self._other_predictions(id_, line)
        )
        stated = None if label is None else (ts if table == "labels" else None, label)
        claim = Claim(id_, first, stated, self._other_labels(table, id_, line))
        mark = {"name": found.name, "part": list(astuple(part)), "claim": asdict(claim)}
        self.marks[key] = self._open[key] = mark
        self._unstored[key] = self.intake.position(line)

    def confirm(self, table: Table, part: Part) -> None:
        self.marks[_key(table, part)] = None
        del self._open[_key(table, part)]

    def take_back(self, table: Table, part: Part) -> None:
        key, model = _key(table, part), self.intake.model
        claim = Claim(**self._open[key]["claim"])
        self.confirm(table, part)
        if key in self._unstored:
            self.intake.withdraw(self._unstored[key])
        elif self.store:
            with self.store.write(model.name) as connection:
                if marks.get(connection, model.name, key):  # or another process has done it
                    retract(connection, model, open_model(connection, model), claim)
                    marks.put(connection, model.name, {key: None})

    def _other_predictions(self, id_: str, line: int) -> Iterator[str]:
        """Queries for the timestamp and score of those that came before it under its id."""
        yield f"SELECT ts, score FROM staged WHERE id = {literal(id_)} AND line < {line}"
        yield f"SELECT ts, score FROM arrived_predictions WHERE id = {literal(id_)}"
        if (row := self._stored(id_)) and row["score"] is not None:
            yield f"SELECT {row['ts']} AS ts, {row['score']!r} AS score"

    def _other_labels(self, table: Table, id_: str, line: int) -> list[Statement]:
        stored = statements_of(row) if (row := self._stored(id_)) else []
        stamp = "ts" if table == "labels" else "NULL"
        arrived = f"""
            SELECT ts, label FROM (
                SELECT position, ts, label FROM arrived_labels WHERE id = {literal(id_)}
                UNION ALL
                SELECT {self.intake.position(0)} + line, {stamp}, label
                FROM staged WHERE id = {literal(id_)} AND line < {line}
            ) WHERE label NOT NULL ORDER BY position"""
        return [*stored, *self.intake.db.execute(arrived).fetchall()]

    def _stored(self, id_: str) -> dict[str, Any] | None:
        if self.store is None:
            return None
        with self.store.read() as connection:
            record = models.find(connection, self.intake.model.name)
            return stored_row(connection, record, id_) if record else None


def _key(table: Table, part: Part) -> str:
    return f"{marks.LINE}{table}:{part.digest}"
