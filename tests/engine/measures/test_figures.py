import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from calwatch.engine.logodds import expit, logit
from calwatch.engine.measures import jeffreys, measure_rows, measure_sums, wilson
from calwatch.engine.outcomes import BINS_PER_LOGIT, Column, Outcomes


def sample(n, seed=0, centre=-2.0, shift=0.0, slope=1.0):
    rng = np.random.default_rng(seed)
    z = rng.normal(centre, 1.2, n)
    return expit(z), (rng.random(n) < expit(shift + slope * z)).astype(np.int8)


def whole(p, y):
    return measure_rows(np.asarray(p, float), np.asarray(y))[0].figures


def assert_exact(figures, p, y):
    edges = np.quantile(p, np.linspace(0, 1, 11))
    bucket = np.searchsorted(edges[1:-1], p, side="right")
    ece = sum(abs((p - y)[bucket == b].sum()) for b in range(10)) / len(p)
    assert (figures.n, figures.positives) == (len(p), y.sum())
    assert [b.n for b in figures.buckets] == np.bincount(bucket, minlength=10).tolist()
    assert [b.low for b in figures.buckets] == edges[:-1].tolist()
    assert [
        figures.mean_probability,
        figures.ece,
        figures.brier,
        figures.log_loss,
    ] == pytest.approx(
        [p.mean(), ece, np.mean((p - y) ** 2), metrics.log_loss(y, p, labels=[0, 1])], abs=1e-11
    )
    auc = pytest.approx(metrics.roc_auc_score(y, p), abs=1e-12) if 0 < y.sum() < len(y) else None
    assert figures.auc == auc


@pytest.mark.parametrize("decimals", [1, 2, 5, 17])
def test_segments_and_regions_agree_with_scikit_learn(decimals):
    p, y = sample(100_001)
    p = p.round(decimals)
    rng = np.random.default_rng(1)
    codes = {"a": rng.choice([0, 2], len(p)), "b": rng.integers(0, 2, len(p))}
    columns = {name: Column(("x", "y", "z"), values) for name, values in codes.items()}
    found = measure_rows(p, y, columns, [(), ("a",), ("a", "b")], (0.1, 0.3))
    assert len(found) == 1 + 2 + 4
    for measured in found:
        keep = np.ones(len(p), bool)
        for name, value in measured.segment:
            keep &= codes[name] == "xyz".index(value)
        assert_exact(measured.figures, p[keep], y[keep])
        keep &= (p >= 0.1) & (p <= 0.3)
        assert_exact(measured.region, p[keep], y[keep])


SCORES = st.floats(0, 1) | st.sampled_from([0.0, -0.0, 1.0, 5e-324, 0.1, 0.5])


@given(st.lists(st.tuples(SCORES, st.integers(0, 1), st.integers(0, 2)), min_size=1, max_size=40))
def test_any_few_rows_agree_with_scikit_learn(rows):
    p, y, codes = map(np.array, zip(*rows, strict=True))
    for measured in measure_rows(p, y, {"a": Column(("0", "1", "2"), codes)}, [("a",)]):
        keep = codes == int(measured.segment[0][1])
        assert_exact(measured.figures, p[keep], y[keep])


@pytest.mark.parametrize(("shift", "slope"), [(0, 1), (3, 1), (-1, 0.3), (0, -1), (6, 4)])
def test_intercept_and_slope_are_the_maximum_likelihood_ones(shift, slope):
    p, y = sample(5000, shift=shift, slope=slope)
    z, figures = logit(p), whole(p, y)
    model = LogisticRegression(C=1e15, solver="newton-cholesky", tol=1e-14).fit(z[:, None], y)
    offset = optimize.brentq(lambda a: (y - expit(z + a)).sum(), -9, 9, xtol=1e-13)
    assert (figures.intercept, figures.slope) == pytest.approx(
        (offset, model.coef_[0, 0]), abs=1e-9
    )


def test_intervals_cover_the_truth_19_times_in_20():
    p, y = sample(400_000)
    columns = {"g": Column(tuple(map(str, range(400))), np.arange(len(p)) % 400)}
    found = [m.figures for m in measure_rows(p, y, columns, [("g",)])]
    assert 0.92 < np.mean([f.intercept_low < 0 < f.intercept_high for f in found]) < 0.98
    assert 0.92 < np.mean([f.slope_low < 1 < f.slope_high for f in found]) < 0.98


@pytest.mark.parametrize(
    ("p", "y"),
    [
        ([0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1]),
        ([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1]),
        ([0.3] * 4, [0, 1, 0, 0]),
    ],
    ids=["separated", "separated but for a tie", "constant"],
)
def test_a_slope_that_no_data_fix_is_undefined(p, y):
    assert whole(p, y).slope is None
    assert whole(p, y).intercept is not None


def test_one_class_is_still_measured():
    figures = whole([0.2] * 3, [0] * 3)
    assert (figures.auc, figures.intercept, figures.ece) == (None, None, pytest.approx(0.2))
    assert figures.observed_high > 0.5
    assert [b.n for b in figures.buckets] == [0] * 9 + [3]
    assert figures.buckets[0].observed_rate is None


def test_no_rows_are_a_result():
    assert (whole([], []).n, whole([], []).brier) == (0, None)


def rolled_up(p, y):
    z = logit(p)
    entry = np.unique(np.floor(z * BINS_PER_LOGIT), return_inverse=True)[1]
    rows = np.bincount(entry).astype(float)
    sums = Outcomes(np.bincount(entry, z) / rows, rows, np.bincount(entry, y))
    return measure_sums(sums, expit(sums.logit))[0].figures


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("centre", "shift"), [(0, 0), (-2, 0), (-2, 0.5), (-4, 0)])
def test_figures_from_roll_ups_keep_their_stated_bounds(seed, centre, shift):
    p, y = sample(20_000, seed, centre, shift)
    exact, near = whole(p, y), rolled_up(p, y)
    bounds = {"n": 0, "positives": 0, "mean_probability": 1e-4, "brier": 5e-4, "log_loss": 5e-4}
    for name, bound in (
        bounds | {"auc": 1e-3, "ece": 4e-3, "intercept": 5e-3, "slope": 5e-3}
    ).items():
        assert getattr(near, name) == pytest.approx(getattr(exact, name), abs=bound), name


def test_a_ten_grade_scorecard_measures_the_same_from_rows_and_from_counts():
    rng = np.random.default_rng(0)
    p = rng.choice(np.geomspace(0.002, 0.4, 10), 5000)
    y = rng.random(len(p)) < p
    exact, counted = whole(p, y).to_dict(), rolled_up(p, y).to_dict()
    assert [b["n"] for b in counted.pop("buckets")] == [b["n"] for b in exact.pop("buckets")]
    assert counted == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize(("k", "n"), [(0, 3), (3, 3), (7, 1000)])
def test_wilson_agrees_with_scipy(k, n):
    assert wilson(k, n) == pytest.approx(
        tuple(stats.binomtest(k, n).proportion_ci(method="wilson"))
    )


def test_jeffreys_needs_a_minimum_expected_count():
    assert np.isnan(jeffreys(0, 1, 0.001))
    assert jeffreys(18, 1000, 0.01) == pytest.approx(stats.beta.cdf(0.01, 18.5, 982.5))
    assert jeffreys(12, 1000, 0.001) < 1e-6
