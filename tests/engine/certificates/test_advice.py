import math

import numpy as np
import pytest

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.calibrator.steps import Affine, ScoreStairs
from calwatch.engine.certificates.advice import Aim, needs

BELOW = [Aim(0, 0.1, {})]


def shifts(*moves):
    return [(time, Calibrator().shifted(offset)) for time, offset in moves]


def wandering(days, seed):
    """A calibrator that follows a drifting model, changing about every ten days."""
    random = np.random.default_rng(seed)
    times = np.unique([0, *random.integers(0, days, days // 10)])
    offsets = np.cumsum(random.normal(0, 0.1, len(times)))
    slopes = np.exp(random.normal(0, 0.02, len(times)))
    return [
        (int(t), Calibrator((Affine(a, b),)))
        for t, a, b in zip(times, slopes, offsets, strict=True)
    ]


def share_kept(moves, buffer, lifetime, days):
    """By making a plan each day on the edge of its target, and following it."""
    times, kept = [time for time, _ in moves], []
    for made in days:
        first, last = np.searchsorted(times, [made, made + lifetime], side="right")
        edge = moves[first - 1][1].interval_inverse(0, 0.1, buffer_logit=buffer)[1]
        kept.append(all(c.predict_proba(edge)[0] <= 0.1 for _, c in moves[first - 1 : last]))
    return np.mean(kept)


def test_one_move_costs_the_plans_that_live_through_it():
    found = needs(shifts((0, 0), (50, 0.404)), BELOW, 10, 0, 110)
    assert found.kept_by(0) == pytest.approx(95 / 105)
    assert (found.buffer_for(0.9), found.buffer_for(0.95)) == (0, 0.41)


def test_a_move_at_the_very_end_counts():
    assert needs(shifts((0, 0), (110, 0.3)), BELOW, 10, 0, 110).kept_by(0) == pytest.approx(
        100 / 110
    )


def test_a_move_away_from_the_bound_costs_nothing():
    moves = shifts((0, 0), (50, -0.404))
    assert needs(moves, BELOW, 10, 0, 110).buffer_for(1) == 0
    assert needs(moves, [Aim(0.5, 1, {})], 10, 0, 110).buffer_for(1) == 0.41


def test_a_plan_must_hold_at_every_moment_of_its_life():
    assert needs(shifts((0, 0), (50, 0.295), (51, 0)), BELOW, 10, 0, 110).buffer_for(1) == 0.3


def test_a_round_move_needs_no_more_than_itself():
    assert needs(shifts((0, 0), (50, 0.3)), BELOW, 10, 0, 110).buffer_for(1) == 0.3


def test_segments_count_by_their_share_of_the_plans():
    moves = [(0, Calibrator()), (5, Calibrator((), {"channel": {"web": 0.5}}))]
    aims = [Aim(0, 0.1, {"channel": "web"}, 1), Aim(0, 0.1, {"channel": "shop"}, 3)]
    assert needs(moves, aims, 10, 0, 15).kept_by(0) == pytest.approx(35 / 40)


def test_no_buffer_survives_a_calibrator_that_cannot_reach_the_target():
    moves = [(0, Calibrator()), (5, Calibrator((ScoreStairs([0.5], [0.2, 0.9]),)))]
    assert needs(moves, BELOW, 10, 0, 15).buffer_for(0.5) == math.inf


def test_the_share_kept_is_that_of_plans_followed_one_by_one():
    moves = wandering(340, 0)
    found = needs(moves, BELOW, 60, 0, 400)
    for buffer in (0.05, 0.2):
        grown = 340 * share_kept(moves, buffer, 60, range(340))
        assert found.kept_by(buffer) == pytest.approx((grown + 60 / 2) / (340 + 60 / 2))


def test_advice_from_the_first_half_holds_on_the_later_half():
    kept = []
    for seed in range(12):
        moves = wandering(1460, seed)
        buffer = needs(moves, BELOW, 30, 0, 730).advised(0.9)
        kept.append(share_kept(moves, buffer, 30, range(730, 1430, 10)))
    assert 0.9 <= np.mean(kept) < 0.97
