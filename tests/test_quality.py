"""A quick, seeded cut of the benchmarks, which fails if a headline figure is lost.

Each threshold leaves room for the noise of so few runs. docs/benchmarks.md has the full figures.
"""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import labels
from benchmarks.quality import delay, false_alarms, logs, online, regret
from benchmarks.quality.streams import Stream


@pytest.fixture
def random():
    return np.random.default_rng(2027)


def test_a_change_is_found_within_five_weeks_and_not_before_it_comes(random):
    streams = (delay.weekly_stream(random, change) for change in delay.CHANGES.values())
    alarms = (s.replay(decision_region=delay.REGION).periods_of("drift") for s in streams)
    weeks, early = np.transpose(
        [delay.periods_to_alarm(a, delay.QUIET, delay.AFTER) for a in alarms]
    )
    assert delay.geometric_mean(weeks) < 5.0
    assert not early.any()


def test_a_step_under_daily_shocks_is_found_within_20_days(random):
    assert np.median([delay.days_under_shocks(random) for _ in range(3)]) <= 20


def test_false_alarms_are_rare_with_shocks_and_without(random):
    kinds = ["none", "independent", "heavy-tailed", "autocorrelated"]
    years = (false_alarms.year(random, kind) for kind in kinds)
    calm, *shocked = (
        bool(year.replay(segments=false_alarms.SEGMENTS).periods_of(*false_alarms.ACTS))
        for year in years
    )
    assert not calm
    assert sum(shocked) <= 1


def test_neither_one_odd_day_nor_a_gap_within_the_tolerance_is_repaired(random):
    steady = Stream.simulate(random, 30, 20_000, 1, lambda z, *_: z + 0.05)
    for stream in (false_alarms.glitch(random), steady):
        assert stream.replay().periods_of("promoted") == []


@pytest.mark.parametrize(
    ("changes", "times_lower", "most_changes"),
    [(regret.CHANGES, 2.5, 50), (regret.OTHER_CHANGES, 1.8, 80)],
    ids=["steps, ramps and annual seasons", "spells and other seasons"],
)
def test_regret_is_lower_than_any_tuned_peers(random, changes, times_lower, most_changes):
    found = [regret.measure(random, truth, 1) for truth in changes.values()]
    best = regret.best_calendar(found)
    assert sum(r.calendars[best] for r in found) > times_lower * sum(r.ours for r in found)
    changes = sum(r.changes for r in found)
    assert changes <= most_changes
    for method in (online.PLATT, online.DYNAMIC):
        peer = regret.best_online(found, method, changes)
        assert sum(r.online[peer][0] for r in found) > sum(r.ours for r in found)


@pytest.mark.parametrize("name", logs.LOGS)
def test_a_log_of_any_kind_is_judged_as_plain_rows_that_say_as_much(random, name):
    own, plain = logs.LOGS[name].delays(random)
    assert own <= 1.5 * plain + 2
    assert not logs.LOGS[name].false_alarm(random)


@pytest.mark.parametrize(
    ("name", "within_days", "days"),
    [
        ("shift +0.5, exponential delays", 22, 205),
        ("feed dead", 4, 290),
        ("feed thinned to 50%", 7, 290),
        ("maturity 14 days", 14, 60),
        ("top 1% blocked", 14, 130),
    ],
)
def test_late_labels_give_a_timely_warning_and_a_fault_no_drift(name, within_days, days):
    case = replace(next(case for case in labels.cases() if case.name == name), days=days)
    events = labels.run(case, 2027)
    assert labels.delay(case, events) <= within_days
    repaired = {"drift", "promoted"} if case.wanted == "early_warning" else set()
    assert {event.kind for event in events} <= {case.wanted, "resolved", *repaired}
