import math

import numpy as np
import pytest

from calwatch.engine.drift.detector import BEYOND, STAKES, Detector, log_ratios
from calwatch.engine.drift.directions import Basis, Spread, pooled_directions
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.logodds import expit
from calwatch.engine.outcomes import Outcomes
from tests.engine.drift.simulation import Monitor, daily, history, period, step, weekly

SPREAD = Spread(1.0, -2.5, 7.25)


def basis_of(sums, policy):
    return Basis.over(sums, sums.logit, pooled_directions(SPREAD, policy), policy.watched)


def rows_of(sums):
    for i, z in enumerate(sums.logit.tolist()):
        cell = {name: column.values[column.codes[i]] for name, column in sums.columns.items()}
        for row in range(int(sums.rows[i])):
            yield z, cell, row < sums.positives[i]


def literal_x(direction, z, cell):
    if direction.kind == "segment":
        return all(cell[column] == value for column, value in direction.segment)
    if direction.kind == "slope":
        return min(max(z + 2.5, -4.0), 4.0)
    return direction.low <= z < direction.high


def literal_ratio(rows, direction, sign, beyond, policy):
    """docs/method.md, row by row."""
    size = policy.tolerance + beyond
    conceded = max(policy.tolerance - beyond / 5, policy.tolerance / 2)
    ratio = 0.0
    for z, cell, positive in rows:
        x = literal_x(direction, z, cell)
        wrong = sign * size * x
        for move, side in ((wrong, 1), (min(max(wrong, -conceded), conceded), -1)):
            p = 1 / (1 + math.exp(-z - move))
            ratio += side * math.log(p if positive else 1 - p)
    return min(ratio, 1.6 * policy.alarm_level)


@pytest.mark.parametrize("tolerance", [0.0, 0.1])
def test_the_statistic_is_the_sum_over_every_start_of_the_rows_likelihood_ratios(tolerance):
    policy = weekly(tolerance=tolerance, decision_region=(0.05, 0.2), segments=(("channel",),))
    periods = history(step(1.2, 2), 4, rows=120)
    detector = Detector()
    for t, sums in enumerate(periods):
        basis = basis_of(sums, policy)
        detector = detector.observe(t, basis, log_ratios(sums, sums.logit, basis, Shocks(), policy))

    rows = [list(rows_of(sums)) for sums in periods]
    bets = [(sign, beyond) for sign in (1, -1) for beyond in BEYOND]
    total = 0.0
    for direction, prior in zip(basis.directions, basis.priors, strict=True):
        for (sign, beyond), stake in zip(bets, STAKES, strict=True):
            ratios = [literal_ratio(each, direction, sign, beyond, policy) for each in rows]
            total += prior * stake * sum(math.exp(sum(ratios[k:])) for k in range(len(ratios)))
    assert basis.priors.sum() * STAKES.sum() == pytest.approx(1.0)
    assert total > 4.0
    assert detector.wealth == pytest.approx(total, rel=1e-4)


@pytest.mark.parametrize("error", [-0.05, 0.0, 0.05])
def test_no_bet_is_expected_to_win_within_half_the_tolerance(error):
    """Over every outcome of two entries, so the expectation is exact."""
    from scipy.stats import binom

    policy, logit, rows = daily(segments=()), np.array([-3.1, -1.4]), np.array([14.0, 8.0])
    expected = 0.0
    for counts in np.ndindex(15, 9):
        sums = Outcomes(logit, rows, np.array(counts, dtype=float))
        ratios = log_ratios(sums, logit, basis_of(sums, policy), Shocks(), policy)
        expected += binom.pmf(counts, rows, expit(logit + error)).prod() * np.exp(ratios)
    assert expected.max() <= 1.0 + 1e-9


def test_under_shocks_the_ratio_is_near_that_of_the_likelihood_integrated_over_them():
    policy, variance = daily(), 0.12
    sums = period(np.random.default_rng(1), 3000, lambda z, app: z + 0.25 + 0.2 * app)
    basis = basis_of(sums, policy)
    ratios = log_ratios(sums, sums.logit, basis, Shocks(variance), policy)
    shock = np.linspace(-2.0, 2.0, 801)

    def integrated(move):
        q = sums.logit + move + shock[:, None]
        fit = q @ sums.positives - np.logaddexp(0.0, q) @ sums.rows - shock**2 / (2 * variance)
        return np.logaddexp.reduce(fit)

    for index in (0, len(basis.pooled)):
        x = basis.column(index)
        exact = integrated(0.32 * x) - integrated((0.1 - 0.22 / 5) * x)
        assert ratios[index, 1] == pytest.approx(exact, abs=0.12)


def test_a_calibrated_year_is_silent():
    monitor = Monitor(daily()).run(history(step(0.0, 0), 365, rows=1500))
    assert monitor.kinds == []
    assert monitor.watch.level.shock(365.25)[0] == 0.0
    assert monitor.watch.evidence(monitor.policy)[None] < 1.0


def test_shocks_are_learnt_and_only_the_lasting_step_is_reported():
    shock = np.random.default_rng(5).normal(0.0, 0.35, 240)
    periods = history(lambda z, app, t: z + shock[t] + 0.55 * (t >= 180), 240, rows=1500)
    monitor = Monitor(daily()).run(periods)
    assert 180 < monitor.only("drift")[1] < 210
    assert monitor.watch.level.shock(365.25)[0] == pytest.approx(0.35, abs=0.1)
    assert monitor.move([-3.0]) == pytest.approx(0.55, abs=0.2)


def test_a_gap_within_the_tolerance_is_never_drift_and_one_just_beyond_it_is():
    assert Monitor(daily()).run(history(step(0.08, 0), 60, rows=1_000_000)).kinds == []
    assert "drift" in Monitor(daily()).run(history(step(0.16, 0), 15, rows=1_000_000)).kinds


@pytest.mark.parametrize("size", [-2.0, -0.7, 0.7, 3.0])
@pytest.mark.parametrize("where", [lambda app: 1.0, lambda app: app])
@pytest.mark.parametrize("policy", [daily, weekly])
def test_one_period_far_off_changes_no_calibrator(size, where, policy):
    periods = history(lambda z, app, t: z + size * where(app) * (t == 20), 32)
    assert Monitor(policy(repair_segments=("channel",))).run(periods).proposals == []
