import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import special

from calwatch.engine.calibrator import (
    Calibrator,
    CalibratorError,
    UnreachableTargetError,
    prior_shift,
)
from calwatch.engine.calibrator.steps import Affine, Beta, Knots, ScoreStairs, Spline, Stairs
from calwatch.engine.logodds import expit
from calwatch.engine.outcomes import Column
from tests.calibrators import BENT, KINDS, SCORES, SEGMENTED

every_kind = pytest.mark.parametrize("calibrator", KINDS.values(), ids=KINDS)
bounds = st.sampled_from([0.0, 0.02, 0.3, 0.5, 1.0]) | st.floats(0.001, 0.999)


def test_a_prior_shift_follows_bayes_rule():
    shifted = Calibrator().shifted(prior_shift(0.5, 0.05))
    assert shifted.predict_proba([0.6])[0] == pytest.approx(0.6 * 0.1 / (0.6 * 0.1 + 0.4 * 1.9))


@every_kind
def test_any_score_gives_a_monotone_probability(calibrator):
    p = calibrator.predict_proba(SCORES)
    assert 0 <= p[0] < p[-1] <= 1
    assert (np.diff(p) >= 0).all()
    assert np.isfinite(calibrator.curve([-50, 0, 50])).all()


@every_kind
def test_one_score_and_many_give_the_same_bits(calibrator):
    many = calibrator.predict_proba(np.tile(SCORES, 50))[-len(SCORES) :]
    assert [calibrator.predict_proba(score)[0] for score in SCORES] == many.tolist()


@pytest.mark.parametrize("scores", [1.5, [0.2, -0.1], [0.2, math.nan], math.nan])
def test_a_score_that_is_no_probability_is_refused(scores):
    with pytest.raises(ValueError, match="must be a probability"):
        KINDS["platt"].predict_proba(scores)


@given(st.sampled_from(list(KINDS)), bounds, bounds, st.sampled_from(["probability", "logit"]))
def test_inverse_and_forward_agree_to_the_last_bit(kind, a, b, space):
    calibrator, (lo, hi) = KINDS[kind], sorted((a, b))
    to_score, ends = (expit, (-math.inf, math.inf)) if space == "logit" else (np.array, (0, 1))

    def inside(x):
        return lo <= calibrator.predict_proba(to_score(x))[0] <= hi

    try:
        least, greatest = calibrator.interval_inverse(lo, hi, space=space)
    except UnreachableTargetError:
        p = calibrator.predict_proba(SCORES)
        assert not ((lo <= p) & (p <= hi)).any()
        return
    assert inside(least)
    assert inside(greatest)
    assert least == ends[0] or not inside(math.nextafter(least, -math.inf))
    assert greatest == ends[1] or not inside(math.nextafter(greatest, math.inf))


def test_a_target_on_a_level_takes_the_whole_step_and_not_the_next_edge():
    stairs = KINDS["score_stairs"]
    assert stairs.interval_inverse(0.02, 0.02) == (0.01, math.nextafter(0.1, 0))
    assert stairs.interval_inverse(0, 0.02)[1] == math.nextafter(0.1, 0)


@every_kind
def test_zero_and_one_map_to_the_infinities(calibrator):
    whole = calibrator.interval_inverse(0, 1, space="logit", buffer_logit=0.5)
    assert whole == (-math.inf, math.inf)


def test_the_inverse_of_platt_is_its_closed_form():
    found = KINDS["platt"].interval_inverse(0.02, 0.3, space="logit", buffer_logit=0.2)
    wanted = special.logit([0.02, 0.3]) + np.array([0.2, -0.2])
    assert found == pytest.approx((wanted + 0.4) / 0.7, abs=1e-12)


@given(st.sampled_from(list(KINDS)), bounds, bounds, st.floats(0.01, 1), st.floats(-1, 1))
def test_a_buffer_survives_every_shift_up_to_it(kind, a, b, buffer, part):
    lo, hi = sorted((a, b))
    assume(lo < hi)
    try:
        ends = KINDS[kind].interval_inverse(lo, hi, space="logit", buffer_logit=buffer)
    except UnreachableTargetError:
        assume(False)
    p = KINDS[kind].shifted(part * buffer).predict_proba(expit(ends))
    assert lo * (1 - 1e-12) <= p[0] <= p[1] <= hi * (1 + 1e-12)


@pytest.mark.parametrize(
    ("target", "buffer", "why"),
    [
        ((0, 0.001), 0, "the calibrator gives 0.0179862 to 0.880797"),
        ((0.2, 0.3), 0, "steps over it"),
        ((0.4, 0.6), 1, "use a smaller buffer"),
    ],
)
def test_an_unreachable_target_says_why(target, buffer, why):
    with pytest.raises(UnreachableTargetError, match=why):
        KINDS["stairs"].interval_inverse(*target, buffer_logit=buffer)


@pytest.mark.parametrize("base", ["platt", "score_stairs", "identity"])
def test_rows_get_the_same_bits_as_their_segments_map(base):
    calibrator = KINDS[base].with_offsets(SEGMENTED.offsets)
    channels, regions = ("", "shop", "web"), ("EU", "NA")
    codes = np.arange(len(SCORES))
    columns = {"channel": Column(channels, codes % 3), "region": Column(regions, codes % 2)}
    own = [
        calibrator.for_segment(channel=channels[i % 3] or None, region=regions[i % 2])
        for i in codes
    ]
    expected = [one.predict_proba(score)[0] for one, score in zip(own, SCORES, strict=True)]
    assert calibrator.predict_rows(SCORES, columns).tolist() == expected


def test_offsets_add_up_and_an_unseen_value_adds_nothing():
    columns = {"channel": Column(("new", "web"), np.array([0, 1]))}
    columns["region"] = Column(("NA",), np.array([0, 0]))
    assert SEGMENTED.log_odds([0.0, 0.0], columns) == pytest.approx([0.4, 0.8])


def test_a_segments_map_needs_every_column():
    with pytest.raises(CalibratorError, match="differs by region"):
        SEGMENTED.for_segment(channel="web")


def test_years_of_repairs_stay_two_steps_and_equal_the_chain():
    rng = np.random.default_rng(1)
    z = np.linspace(-12, 12, 500)
    calibrator, expected = Calibrator(), z
    for i in range(60):
        x = np.sort(rng.uniform(-5, 3, 3))
        bend = Knots(x, x[0] + np.cumsum(np.diff(x, prepend=x[0]) * rng.uniform(0.8, 1.25, 3)))
        step = [Affine(rng.uniform(0.9, 1.1), rng.normal(0, 0.1)), bend][i % 2]
        step = Stairs(np.arange(-4.01, 4), np.arange(-4.5, 5)) if i == 50 else step
        calibrator, expected = calibrator.then(step), step(expected)
        assert calibrator.curve(z) == pytest.approx(expected, abs=1e-9)
    assert len(calibrator.steps) == 2
    assert isinstance(calibrator.steps[-1], Stairs)


@given(st.lists(st.floats(-30, 30), min_size=3, max_size=60, unique=True))
def test_the_grid_finds_the_same_step_as_a_binary_search(edges):
    edges = np.unique(edges)
    near = [edges, np.nextafter(edges, -99), np.nextafter(edges, 99), [-np.inf, np.inf, 1e308]]
    values = np.concatenate([*near, np.linspace(-40, 40, 3000)])
    stairs = Stairs(edges, np.arange(len(edges) + 1))
    assert (stairs(values) == edges.searchsorted(values, side="right")).all()


def test_knots_go_on_at_slope_one():
    assert BENT(np.array([-5.0, -2.0, 2.5])) == pytest.approx([-4.5, -1.85, 3.0])


@every_kind
def test_json_and_pickle_keep_it_whole(calibrator):
    again = Calibrator.from_dict(json.loads(json.dumps(calibrator.to_dict())))
    assert again == calibrator == pickle.loads(pickle.dumps(calibrator))
    assert again.fingerprint() == calibrator.fingerprint()


def test_the_fingerprint_follows_content_alone():
    one = Calibrator((Affine(2, -0.0),), {"b": {"x": 1, "y": 0}, "a": {"z": 0.5}, "c": {}})
    two = Calibrator((Affine(2.0, 0.0), Affine()), {"a": {"z": 0.5}, "b": {"x": 1.0}})
    assert one.fingerprint() == two.fingerprint() != two.shifted(1e-9).fingerprint()
    assert len({kind.fingerprint() for kind in KINDS.values()}) == len(KINDS)


def test_a_fingerprint_never_changes_between_releases():
    assert KINDS["platt"].fingerprint()[:16] == "224b98753db4df5e"


def test_an_imported_fingerprint_does_not_outlive_a_change():
    imported = Calibrator((Affine(2, 0),), alias="theirs")
    document = imported.to_dict()
    assert Calibrator.from_dict(document).fingerprint() == "theirs"
    assert imported.shifted(0.1).fingerprint() != "theirs"
    document["steps"][0]["slope"] = 3
    assert Calibrator.from_dict(document).fingerprint() != "theirs"


@pytest.mark.parametrize(
    "build",
    [
        lambda: Affine(0, 1),
        lambda: Affine(1, math.nan),
        lambda: Knots([0, 1], [1, 1]),
        lambda: Stairs([0], [1, 0]),
        lambda: Stairs([0, 1], [0, 1]),
        lambda: ScoreStairs([0.5], [0, 1.5]),
        lambda: Beta(-1, 1, 0),
        lambda: Spline([0, 1], [0, 0.1], [2, 2]),
        lambda: Calibrator((), {"a": {"x": math.inf}}),
    ],
)
def test_a_map_that_is_not_finite_and_rising_cannot_be_built(build):
    with pytest.raises(CalibratorError):
        build()
