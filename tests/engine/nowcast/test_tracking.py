"""The delay curve, the filter and the retraining's steps, against the truth behind a simulation."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import gamma

from calwatch.engine.nowcast.alarm import likeliest_change
from calwatch.engine.nowcast.retraining import Retraining
from calwatch.engine.nowcast.tracking import track
from calwatch.engine.nowcast.triangle import Triangle

DAYS, MATURITY, ROWS, LOG_ODDS = 150, 60, 20_000.0, -3.5
DAY, AGE = np.arange(DAYS), np.arange(MATURITY + 1)


def known_by(age, stretch=1.0):
    return gamma.cdf((age + 0.5) / stretch, 2, scale=5)


def triangle(seed, offset=0.0, stretch=1.0, since=DAYS - 25):
    """Daily cohorts, whose offset and delay are these from the day `since`."""
    changed = since <= DAY
    shares = np.diff(known_by(AGE, np.where(changed, stretch, 1.0)[:, None]), prepend=0)
    owed = ROWS * expit(LOG_ODDS + offset * changed)[:, None] * shares
    positives = np.random.default_rng(seed).poisson(owed) * (DAY[:, None] + AGE < DAYS)
    rows, p = np.full((1, DAYS), ROWS), expit(LOG_ODDS)
    sums = rows, rows * p, rows * p * (1 - p)
    return Triangle(positives[None] * 1.0, *sums, np.array([MATURITY]), np.ones(DAYS, bool))


def test_the_delay_curve_is_learnt_from_the_due_cohorts_alone():
    assert triangle(0, stretch=0.5).curves[0] == pytest.approx(known_by(AGE), abs=0.01)


@pytest.mark.parametrize("offset", [-0.8, -0.3, 0.0, 0.3, 1.2])
def test_the_filter_finds_the_offset_and_with_hindsight_its_onset(offset):
    found = track(triangle(1, offset), np.zeros(DAYS), 365.25)
    assert found.offset == pytest.approx(offset, abs=0.05)
    assert found.past[-27:-23] == pytest.approx([0, 0, offset, offset], abs=0.07)
    assert found.stretched < 0.1


@pytest.mark.parametrize("stretch", [0.6, 1.4])
def test_the_filter_tells_a_changed_delay_from_a_changed_rate(stretch):
    found = track(triangle(2, stretch=stretch), np.zeros(DAYS), 365.25)
    assert found.stretch == pytest.approx(stretch, rel=0.1)
    assert found.offset == pytest.approx(0.0, abs=0.06)


@pytest.mark.parametrize("offset", [-0.4, 0.4])
def test_the_likeliest_change_has_the_right_sign_and_onset(offset):
    found = likeliest_change(triangle(3, offset), 0.0, 0.1)
    assert (found.sign, found.cohorts) == (np.sign(offset), 25)
    assert found.evidence > 20 > 3 > likeliest_change(triangle(3, offset / 5), 0.0, 0.1).evidence


def test_a_retrains_step_is_told_from_weekdays_and_from_a_move_under_one_version():
    day = np.arange(70)
    version = (day >= 24).astype(int)
    means = 0.5 * (day % 7 >= 5) + 0.2 * version + 0.3 * (day >= 50)
    found = Retraining.of(100 * means, np.full(70, 100.0), version, 7)
    assert found.moved == pytest.approx(0.2 * version)
    assert found.since == pytest.approx(0.2 * (1 - version))


def test_positives_whose_scores_were_not_kept_say_nothing_of_how_positives_are_scored():
    predicted = np.array([[0, 0], [0, 1]]), np.tile([[100.0], [10], [9], [-20], [50]], 2)
    labelled = np.array([[0, 0], [0, 1], [0, 0]]), np.array([[10.0, 10], [10, 10], [0, -15]])
    scores = Triangle.of((1, 2, 2), predicted, labelled, np.array([1]), np.ones(2, bool)).scores
    assert (scores.positives.tolist(), scores.surplus.round(6).tolist()) == ([0, 10], [0, 5])
