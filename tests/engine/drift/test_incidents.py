from dataclasses import replace

import numpy as np
import pytest

from calwatch.engine.drift import FixedLimits
from tests.engine.drift.simulation import APP, Monitor, daily, history, step, weekly


def test_a_step_is_one_incident_with_its_onset_size_and_buckets():
    monitor = Monitor(daily()).run(history(step(0.6, 20), 50))
    (opened, when), (closed, _) = monitor.only("drift"), monitor.only("resolved")
    assert (opened.cause, opened.segment, opened.onset, when) == ("base_rate", (), 20, 21)
    assert opened.details["change"] == "base_rate"
    assert opened.details["interval"][0] < 0.6 < opened.details["interval"][1]
    assert all(b["observed_rate"] > b["mean_probability"] for b in opened.details["buckets"])
    assert len(opened.details["buckets"]) >= 5
    assert closed.incident == opened.incident


@pytest.mark.parametrize("seed", range(4))
def test_a_shift_in_one_channel_is_not_also_ten_countries_alarms(seed):
    periods = history(lambda z, app, t: z + 0.8 * app * (t >= 20), 60, seed=seed)
    monitor = Monitor(daily()).run(periods)
    assert monitor.only("drift")[0].segment == APP
    assert monitor.only("rejected")[0].cause == "segment_not_repairable"
    assert monitor.proposals == []
    assert monitor.watch.evidence(monitor.policy)[APP] >= 1.0


def test_a_change_of_slope_is_reported_as_shape():
    periods = history(lambda z, app, t: z - 0.4 * (z + 2.2) * (t >= 20), 30)
    found, _ = Monitor(daily()).run(periods).only("drift")
    assert (found.cause, found.details["change"]) == ("slope", "shape")
    assert found.details["interval"][0] < 0.6 < found.details["interval"][1]


def test_without_repair_an_incident_lasts_as_long_as_its_fault():
    monitor = Monitor(daily(repair=False)).run(history(step(0.5, 20, 120), 140))
    assert monitor.kinds == ["drift", "resolved"]
    assert 120 <= monitor.only("resolved")[1] <= 125
    assert monitor.proposals == []


def test_an_error_that_hovers_near_the_tolerance_does_not_flap():
    periods = history(lambda z, app, t: z + 0.2 + 0.05 * np.sin(t / 5), 250)
    assert Monitor(daily(repair=False)).run(periods).kinds == ["drift"]


def test_a_second_change_is_a_second_incident_and_each_resolves_by_itself():
    periods = history(lambda z, app, t: z + 0.9 * app * (t >= 10) + 0.6 * (30 <= t < 50), 65)
    monitor = Monitor(daily(repair=False)).run(periods)
    story = [(finding.kind, finding.segment) for _, finding in monitor.findings]
    assert story == [("drift", APP), ("drift", ()), ("resolved", ())]


@pytest.mark.parametrize("rows", [60, 4000])
def test_inverted_scores_are_a_data_fault_and_are_never_repaired(rows):
    periods = history(lambda z, app, t: -z if 10 <= t < 30 else z, 50, rows=rows)
    monitor = Monitor(daily()).run(periods)
    assert monitor.kinds == ["data_quality", "resolved"]
    assert monitor.only("data_quality")[0].cause == "scores_inverted"
    assert monitor.proposals == []


@pytest.mark.parametrize("since", [0, 20])
def test_one_minus_a_score_that_hardly_ranks_is_inverted_too(since):
    periods = history(lambda z, app, t: -2.8 + 0.1 * (z + 3.0), 40, 300, scores=(-3.6, -2.0))
    periods[since:] = [replace(sums, raw=-sums.logit) for sums in periods[since:]]
    monitor = Monitor(daily()).run(periods)
    assert [finding.cause for _, finding in monitor.findings] == ["scores_inverted"]
    assert monitor.proposals == []


def test_scores_inverted_in_one_segment_name_it():
    periods = history(lambda z, app, t: np.where(app * (t >= 10), -z, z), 30)
    monitor = Monitor(daily(repair_segments=("channel",))).run(periods)
    assert monitor.kinds == ["data_quality"]
    assert monitor.only("data_quality")[0].segment == APP
    assert monitor.proposals == []


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        (FixedLimits(base_rate_gap=0.015, min_rows=20_000), "base_rate_gap_limit"),
        (FixedLimits(ece=0.02, min_rows=20_000), "ece_limit"),
    ],
)
def test_a_users_limit_trips_as_drift_does(limits, cause):
    periods = history(step(0.5, 10), 50)
    assert Monitor(weekly(tolerance=1.0)).run(periods).kinds == []
    monitor = Monitor(weekly(tolerance=1.0, limits=limits)).run(periods)
    assert monitor.kinds == ["drift", "resolved"]
    assert monitor.only("drift")[0].cause == cause
    assert monitor.move([-3.0]) == pytest.approx(0.5, abs=0.1)


def test_a_limit_waits_for_its_minimum_count():
    policy = weekly(tolerance=1.0, limits=FixedLimits(base_rate_gap=0.01, min_rows=18_000))
    assert Monitor(policy).run(history(step(0.5, 0), 8)).only("drift")[1] == 4
