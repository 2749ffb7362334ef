"""Bringing everything new from a model's files and tables into one intake."""

from collections.abc import MutableMapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from calwatch.config import Database, Model
from calwatch.ingest.intake import Intake
from calwatch.ingest.sources import tables
from calwatch.ingest.sources.certificates import CertificateReader
from calwatch.ingest.sources.files import FileReader, headers_for, settings_for
from calwatch.ingest.sources.inbox import Found, Inbox
from calwatch.ingest.sources.last_lines import LastLines
from calwatch.ingest.sources.visits import PATIENCE, Notice, Visits
from calwatch.store import Store
from calwatch.store.marks import get as get_mark
from calwatch.tables import workspace
from calwatch.tables.folders import refuse_lakehouse
from calwatch.tables.headers import plain
from calwatch.tables.reading import Table


class Arrivals(ExitStack):
    """Nothing is set up until a source has something new. `marks` is brought up to date."""

    def __init__(
        self,
        model: Model,
        marks: MutableMapping[str, Any],
        now: int,
        store: Store | None = None,
        memory: str | None = None,
    ) -> None:
        super().__init__()
        self.model, self.marks, self.now, self.store, self.memory = model, marks, now, store, memory
        self.unread: list[list[str]] = []
        self._visits: list[Visits] = []

    @cached_property
    def intake(self) -> Intake:
        numbering = self.store is None and self.model.labels is None
        return Intake(self.enter_context(workspace(self.memory)), self.model, numbering)

    @property
    def has_rows(self) -> bool:
        return "intake" in vars(self) and bool(self.intake.sources)

    @property
    def notices(self) -> list[Notice]:
        return [notice for visits in self._visits for notice in visits.notices]

    @property
    def waiting(self) -> bool:
        """Whether some file must be looked at again even if it does not change."""
        return any(visits.waiting for visits in self._visits)

    def read_rows(self, inbox: Inbox) -> None:
        self._read("predictions", inbox.predictions, inbox.labels)
        self._read("labels", inbox.labels, inbox.predictions)

    def read_certificates(self, store: Store, inbox: Inbox) -> None:
        if inbox.certificates:
            visits = self._begin("certificates", self.model.reading)
            reader = CertificateReader(store, self.model, visits, self._scratch)
            visits.visit(inbox.certificates, reader.read)
            visits.archive(inbox.certificates)

    def _read(self, table: Table, files: list[Found], rivals: list[Found]) -> None:
        source = getattr(self.model, table)
        if isinstance(source, Database):
            self._read_table(table, source)
            return
        visits = self._begin(table, settings_for(table, self.model.reading))
        if due := visits.due(files):
            for folder in {Path(found.path).parent for found in due}:
                refuse_lakehouse(folder)
            paths = {found.path for found in rivals}
            reader = FileReader(
                table,
                self.intake,
                visits,
                self._last_lines,
                self._scratch,
                paths,
                visits.unchanged(files),
                self._has_mark,
            )
            visits.visit(due, reader.read, set(map(plain, headers_for(table, self.model.reading))))
            visits.archive(files)
        self.unread += visits.refusals(files)

    def _read_table(self, table: Table, source: Database) -> None:
        key = f"table:{table}"
        former = self.marks.get(key)
        if new := tables.changes(self.model, table, source, self.marks, self.now, self._scratch):
            if former and former["how"] != self.marks[key]["how"]:
                self.intake.reread.add((table, new.name))
            new.add_to(self.intake)

    def _has_mark(self, key: str) -> bool:
        if self.store is None:
            return False
        with self.store.read() as connection:
            return get_mark(connection, self.model.name, key) is not None

    def _begin(self, feed: str, settings: object) -> Visits:
        patience = PATIENCE if self.store else 0  # a replay has no later look
        self._visits.append(Visits(feed, settings, self.marks, self.now, patience))
        return self._visits[-1]

    @cached_property
    def _last_lines(self) -> LastLines:
        return LastLines(self.intake, self.marks, self.store)

    @cached_property
    def _scratch(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory(prefix="calwatch-")))
