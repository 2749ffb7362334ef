import threading
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest

from calwatch.errors import StoreError
from calwatch.service.daemon.schedule import Schedule
from tests.servers import until


@pytest.fixture
def clock(monkeypatch):
    """The wall clock that the scheduler sees; set its `jump`."""

    class Jumping(datetime):
        jump = timedelta()

        @classmethod
        def now(cls, tz=None):
            return super().now(tz) + cls.jump

    for module in (
        "calwatch.service.daemon.schedule",
        "apscheduler.schedulers.base",
        "apscheduler.executors.base",
    ):
        monkeypatch.setattr(f"{module}.datetime", Jumping)
    return Jumping


@contextmanager
def running(**jobs):
    schedule = Schedule()
    for name, (work, seconds) in jobs.items():
        schedule.repeat(name, work, seconds)
    schedule.start()
    try:
        yield schedule
    finally:
        schedule.stop()
        until(lambda: not schedule.busy)


def reaches(schedule, runs, count):
    until(lambda: schedule.tend() or len(runs) >= count, seconds=20)


@pytest.mark.parametrize("days", [3650, -3650])
def test_a_jump_of_the_clock_stalls_nothing(clock, days):
    runs = []
    with running(job=(lambda: runs.append(1), 0.05)) as schedule:
        reaches(schedule, runs, 1)
        clock.jump = timedelta(days=days)
        reaches(schedule, runs, len(runs) + 3)


def test_a_job_runs_at_once_and_a_late_one_runs_once(clock):
    hourly, ticks = [], []
    jobs = {"hourly": (lambda: hourly.append(1), 3600), "tick": (lambda: ticks.append(1), 0.02)}
    with running(**jobs) as schedule:
        reaches(schedule, hourly, 1)
        clock.jump = timedelta(hours=5.5)
        reaches(schedule, hourly, 2)
        reaches(schedule, ticks, len(ticks) + 10)
        assert len(hourly) == 2


def test_the_local_time_zone_plays_no_part(monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Berlin")
    with running(job=(lambda: None, 86_400)) as schedule:
        (job,) = schedule._scheduler.get_jobs()
        assert job.next_run_time.utcoffset() == timedelta()


def test_a_failure_costs_one_run_and_is_logged_once(caplog):
    runs = []

    def work():
        runs.append(1)
        if len(runs) < 4:
            raise StoreError("the store is down")

    with running(job=(work, 0.02)) as schedule:
        reaches(schedule, runs, 5)
    assert caplog.text.count("the store is down") == 1


def test_a_slow_job_holds_up_no_other_and_a_call_to_hurry_it_is_not_lost():
    release, slow, ticks = threading.Event(), [], []
    jobs = {
        "slow": (lambda: slow.append(1) or release.wait(30), 3600),
        "tick": (lambda: ticks.append(1), 0.02),
    }
    with running(**jobs) as schedule:
        reaches(schedule, slow, 1)
        schedule.hurry("slow")
        reaches(schedule, ticks, len(ticks) + 5)
        assert len(slow) == 1
        release.set()
        reaches(schedule, slow, 2)
