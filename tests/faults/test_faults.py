"""The fault harness in brief; `python -m benchmarks.faults` runs it at full length."""

import os

import pytest

from benchmarks.faults import scenarios

both_stores = pytest.mark.parametrize("kind", ["sqlite", "postgres"])
pytestmark = pytest.mark.slow


@both_stores
def test_kills_lose_nothing(tmp_path, kind):
    assert "no alert lost" in scenarios.kills(tmp_path, kind, seed=1, count=25)


def test_database_crashes_lose_nothing(tmp_path):
    assert "no alert lost" in scenarios.restarts(tmp_path, "postgres", seed=2, count=3)


@both_stores
def test_a_full_disk_loses_nothing(tmp_path, kind):
    if os.geteuid():
        pytest.skip("mounting a small disk needs root")
    assert "no alert lost" in scenarios.full_disk(tmp_path, kind, seed=3)


@both_stores
def test_clock_jumps_lose_nothing(tmp_path, kind):
    assert "no alert lost" in scenarios.clock_jumps(tmp_path, kind, seed=4)
