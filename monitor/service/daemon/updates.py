"""Running the models' updates in turn, so that a slow one keeps no other waiting."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from calwatch.cycle import Update
from calwatch.service.memory import heavy_work, release_memory

_TURN = 3.0
"""Seconds that the cycle waits for one model before it leaves that one running, and goes on."""
_HANGING = 900
"""Seconds that an update may take, as a backfill does, before its model counts as failing."""


@dataclass
class _Running:
    update: Update
    ended: threading.Event = field(default_factory=threading.Event)
    started: float = field(default_factory=time.monotonic)
    late: bool = False


class Updates:
    def __init__(self, on_late_end: Callable[[], None]) -> None:
        self._on_late_end = on_late_end
        self._running: dict[str, _Running] = {}
        self._failing: set[str] = set()
        self.starting = True
        """Until every model's first update has ended."""

    @property
    def busy(self) -> bool:
        return any(not each.ended.is_set() for each in list(self._running.values()))

    @property
    def failing(self) -> set[str]:
        """The models whose latest update failed, or hangs."""
        longest = time.monotonic() - _HANGING
        return self._failing | {
            name for name, each in self._running.items() if each.started < longest
        }

    def run(self, updates: Iterable[Update]) -> list[Update]:
        """Start those that are not running yet, and give all that have ended."""
        for update in (each for each in updates if each.model.name not in self._running):
            running = self._running[update.model.name] = _Running(update)
            threading.Thread(target=self._work, args=(running,), daemon=True).start()
            running.late = not running.ended.wait(_TURN)
        names = [name for name, each in self._running.items() if each.ended.is_set()]
        ended = [self._running.pop(name).update for name in names]
        self._failing &= self._running.keys()
        self._failing |= {update.model.name for update in ended if update.failure}
        self.starting &= bool(self._running)
        return ended

    def _work(self, running: _Running) -> None:
        try:
            running.update.run(reading_files=heavy_work)
            release_memory()
        finally:
            running.ended.set()
        if running.late:
            self._on_late_end()
