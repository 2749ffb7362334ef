"""Long work on one model keeps no other writer waiting."""

import sqlite3
from contextlib import closing

from calwatch.decisions.judge import Judge
from tests.sites import portfolio


def writable(site):
    with closing(sqlite3.connect(site.folder / "calwatch.db", timeout=0)) as other:
        try:
            other.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True


def spy(monkeypatch, look):
    close, seen = Judge.close, []

    def closing_period(judge, period, **options):
        seen.append(look())
        close(judge, period, **options)

    monkeypatch.setattr(Judge, "close", closing_period)
    return seen


def test_a_first_cycle_judges_its_history_without_the_write_lock(site, monkeypatch):
    seen = spy(monkeypatch, lambda: writable(site))
    site.configure().feed(*portfolio(days=20, per_day=50)).cycle(20)
    assert seen == [True] * 20


def test_a_pause_during_a_first_cycle_holds_its_repair(site, monkeypatch, cli):
    paused = []
    spy(monkeypatch, lambda: paused or paused.append(cli("pause")))
    events = site.configure().feed(*portfolio(days=30, shift=0.9, shift_from=15)).cycle(30)
    assert [event.kind for event in events] == ["drift"]
    assert site.status()["paused"]


def test_many_periods_are_committed_in_parts(site, monkeypatch):
    site.configure(period="1h", maturity="1h").feed(*portfolio(days=25, per_day=100)).cycle(16)
    seen = spy(monkeypatch, lambda: site.status()["versions"][0]["judged_to"])
    site.cycle(25)
    assert len(set(seen)) == 3
