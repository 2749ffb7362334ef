"""What every kind of source does, and what it is given to do it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from sqlalchemy import Connection

from calwatch.config import Model
from calwatch.core.times import Instant
from calwatch.ingest.intake import MEMORY, Intake
from calwatch.ingest.notices import Notice
from calwatch.store import Store
from calwatch.store.marks import Marks, UnreadFile
from calwatch.tables import workspace


class Poll(ExitStack):
    """One reading of a model's sources. `collect` stores all that it gathers, or none of it.

    A replay has no store, and so no marks: its sources bring everything.
    """

    def __init__(self, model: Model, now: Instant, store: Store | None = None) -> None:
        super().__init__()
        self.model, self.now, self.store = model, now, store
        self.marks = Marks(store, model.name)
        self.notices: list[Notice] = []
        self.writes: list[Callable[[Connection], None]] = []
        """What else the transaction is to do, beside storing the intake and the marks."""
        self.unread: list[UnreadFile] = []
        self.waiting = False
        """Whether some file must be tried again even if it does not change."""

    @cached_property
    def intake(self) -> Intake:
        """Set up only once a source has rows to bring."""
        db = self.enter_context(workspace(MEMORY if self.store else None))
        return Intake(db, self.model, numbering=self.store is None and self.model.labels is None)

    @property
    def has_rows(self) -> bool:
        return "intake" in vars(self) and bool(self.intake.sources)

    @cached_property
    def scratch(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory(prefix="calwatch-")))


class DataSource(Protocol):
    def read(self, poll: Poll) -> None:
        """Add to the poll whatever is new since this source's marks, and move them past it.

        Bringing a row twice is harmless. A SourceError fails the cycle, and no mark then moves.
        """
