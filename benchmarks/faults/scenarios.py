"""Each scenario hurts a daemon, asserts that nothing was lost, and says what it did."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.faults.rig import DAYS_A_SHIFT, Rig
from benchmarks.faults.stores import target

_DAYS = DAYS_A_SHIFT + 7
"""Enough for an alarm and a promotion."""


def kills(folder: Path, kind: str, seed: int, count: int = 200) -> str:
    chance, done = random.Random(seed), 0
    with target(kind) as store, Rig(folder / "hurt", store.url, seed) as rig:

        def live() -> None:
            while done < count or rig.days < _DAYS:
                rig.live_a_day()

        with ThreadPoolExecutor(1) as pool:
            living = pool.submit(live)
            for done in range(1, count + 1):  # noqa: B007
                # Mostly short lives, and a few long ones, so that even a slow step gets done.
                time.sleep(0.05 + chance.lognormvariate(-0.8, 1))
                assert rig.process.is_alive(), "the daemon died by itself"
                rig.kill()
                rig.start()
            living.result()
        return f"{count} kills in {rig.days} days: {_as_a_clean_run(rig, folder, kind)}"


def restarts(folder: Path, kind: str, seed: int, count: int = 5) -> str:
    """Crash the database server in mid-work. The daemon is never restarted."""
    chance = random.Random(seed)
    with target(kind) as store, Rig(folder / "hurt", store.url, seed) as rig:
        assert store.server, "SQLite has no server to restart"
        with ThreadPoolExecutor(1) as pool:
            living = pool.submit(_live_until, rig, _DAYS)
            for _ in range(count):
                time.sleep(chance.uniform(0.5, 2))
                store.server.stop(signal.SIGQUIT)
                time.sleep(0.5)
                store.server.start()
            living.result()
        assert rig.process.is_alive()
        return f"{count} crashes of the server: {_as_a_clean_run(rig, folder, kind)}"


def full_disk(folder: Path, kind: str, seed: int) -> str:
    with target(kind, small_disk=True) as store, Rig(folder / "hurt", store.url, seed) as rig:
        _live_until(rig, DAYS_A_SHIFT)
        with ThreadPoolExecutor(1) as pool:
            with store.full():
                living = pool.submit(_live_until, rig, _DAYS)
                while not rig.retries and not living.done() and "space" not in _log(rig):
                    time.sleep(0.1)
                time.sleep(2)
                assert not living.done(), "the full disk hurt nothing"
            if store.server and store.server.process.poll() is not None:
                store.server.start()  # PostgreSQL halts when it cannot write its log
            living.result()
        assert rig.process.is_alive()
        return f"{rig.retries} batches refused: {_as_a_clean_run(rig, folder, kind)}"


def clock_jumps(folder: Path, kind: str, seed: int) -> str:
    """A year ahead and back, then three days behind and on. Silence may rightly be reported."""
    with target(kind) as store, Rig(folder / "hurt", store.url, seed) as rig:
        for days, jump in ((6, 365), (9, -3)):
            _live_until(rig, days)
            rig.pass_time(days + jump)
            rig.pass_time(days)
        _live_until(rig, _DAYS)
        kinds = {event["kind"] for event in rig.contents()["events"]}
        assert {"drift", "promoted"} <= kinds, "the later drift was missed"
        return _as_a_clean_run(rig, folder, kind, only=("predictions", "rollups", "set_aside"))


def _live_until(rig: Rig, days: int) -> None:
    while rig.days < days:
        rig.live_a_day()


def _log(rig: Rig) -> str:
    return (rig.folder / "daemon.log").read_text()


def _as_a_clean_run(hurt: Rig, folder: Path, kind: str, only: tuple[str, ...] = ()) -> str:
    found: dict[str, Any] = hurt.contents()
    assert not hurt.lost_alerts()
    with target(kind) as store, Rig(folder / "clean", store.url, hurt.seed) as clean:
        _live_until(clean, hurt.days)
        expected = clean.contents()
    for name in only or expected:
        assert found[name] == expected[name], f"{name} differ from a clean run's"
    events = Counter(event["kind"] for event in found["events"])
    assert events["promoted"]
    return (
        f"{', '.join(only or expected)} equal a clean run's ({len(found['predictions']):,} rows,"
        f" {events.total()} events, {events['promoted']} promotions); no alert lost"
    )
