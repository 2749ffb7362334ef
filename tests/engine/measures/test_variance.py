from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from calwatch.engine.logodds import expit, logit
from calwatch.engine.measures import measure_sums
from calwatch.engine.measures.shifts import Part, judge
from calwatch.engine.measures.versions import compare_versions
from calwatch.engine.outcomes import Outcomes, pool


def table(p, y, weight=None, subject=None):
    rows = Outcomes(p, None, y.astype(np.int8), scale="probability", subject=subject)
    return rows if weight is None else rows.counting(np.ones(len(p)), 1.0 * y, weight)


def population(random, size, shift):
    z = random.normal(-3.3, 1.2, size)
    return expit(z), random.random(size) < expit(z + shift)


def negatives_sampled(random, shift=0.0):
    p, y = population(random, 20_000, shift)
    keep = y | (random.random(len(y)) < 0.05)
    return table(p[keep], y[keep], np.where(y, 1.0, 20.0)[keep])


def let_through(random, shift=0.0):
    p, y = population(random, 10_000, shift)
    keep = (p < 0.15) | (random.random(len(y)) < 0.03)
    return table(p[keep], y[keep], np.where(p < 0.15, 1.0, 1 / 0.03)[keep])


def blocked_by_a_rule(random, shift=0.0):
    p, y = population(random, 10_000, shift)
    blocked = random.random(len(y)) < np.where(y, 0.4, 0.02)
    keep = ~blocked | (random.random(len(y)) < 0.05)
    return table(p[keep], y[keep], np.where(blocked, 20.0, 1.0)[keep])


def one_event_many_forecasts(random, shift=0.0):
    p, y = population(random, 1000, shift)
    subject = np.arange(len(p)).repeat(random.integers(1, 13, len(p)))
    return table(p[subject], y[subject], subject=subject)


LOGS = [negatives_sampled, let_through, blocked_by_a_rule, one_event_many_forecasts]


def overall(rows):
    return measure_sums(rows, rows.probability)[0].figures


def test_weighted_figures_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    p, y = population(random, 5000, 0.3)
    p, w = p.round(4).clip(1e-4), random.lognormal(0, 1, len(y))
    found = overall(table(p, y, w))
    line = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cholesky")
    expected = {
        "brier": brier_score_loss(y, p, sample_weight=w),
        "log_loss": log_loss(y, p, sample_weight=w),
        "auc": roc_auc_score(y, p, sample_weight=w),
        "slope": line.fit(logit(p)[:, None], y, w).coef_[0, 0],
        "observed_rate": np.average(y, weights=w),
        "effective_n": w.sum() ** 2 / (w @ w),
        "n": len(y),
        "positives": y.sum(),
    }
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, abs=1e-9)
    assert w @ expit(logit(p) + found.intercept) == pytest.approx(w @ y, rel=1e-9)


def test_whole_weights_give_the_buckets_of_repeated_rows():
    random = np.random.default_rng(1)
    (p, y), w = population(random, 900, 0), random.integers(1, 6, 900)
    repeated = overall(table(p.repeat(w), y.repeat(w)))
    assert overall(table(p, y, 1.0 * w)).ece == pytest.approx(repeated.ece, abs=1e-12)


@pytest.mark.parametrize("scale", [1e-6, 0.37, 1e6])
def test_the_scale_of_the_weights_changes_nothing_but_their_sum(scale):
    rows = let_through(np.random.default_rng(2))
    one, other = overall(rows), overall(table(rows.raw, rows.events, rows.weight * scale))
    assert vars(replace(other, weight=other.weight / scale, buckets=None)) == pytest.approx(
        vars(replace(one, buckets=None))
    )


@pytest.mark.parametrize("log", LOGS)
def test_intervals_hold_the_truth_and_are_little_wider_than_they_must_be(log):
    random = np.random.default_rng(3)
    found = [overall(log(random, 0.4)) for _ in range(300)]
    for name, truth in (("intercept", 0.4), ("slope", 1.0)):
        value, low, high = (
            [getattr(f, name + end) for f in found] for end in ("", "_low", "_high")
        )
        assert np.mean((np.array(low) < truth) & (truth < np.array(high))) > 0.92
        assert np.mean(np.subtract(high, low)) < 1.3 * 3.92 * np.std(value)


@pytest.mark.parametrize("log", LOGS)
def test_a_calibrated_model_is_seldom_condemned_even_with_no_tolerance(log):
    random = np.random.default_rng(4)
    parts = [Part((), None, overall(log(random))) for _ in range(400)]
    assert np.mean([judge([part], 0, 0.05, 1)[0].shown for part in parts]) <= 0.06


@pytest.mark.parametrize("log", LOGS[:3])
def test_roll_ups_have_the_variance_of_their_rows(log):
    rows = log(np.random.default_rng(5))
    exact, binned = overall(rows), overall(pool([rows], ()))
    assert binned.n == exact.n
    assert binned.information == pytest.approx(exact.information, rel=0.1)


@pytest.mark.parametrize("log", [negatives_sampled, one_event_many_forecasts])
def test_paired_intervals_match_the_spread_over_samples(log):
    random, found = np.random.default_rng(6), []
    for _ in range(200):
        rows = log(random)
        candidate = expit(0.8 * rows.logit + 0.5 * np.sin(40 * rows.logit))
        found.append(compare_versions(("a", "b"), rows, candidate))
    assert found[-1].auc.candidate == pytest.approx(
        roc_auc_score(rows.events > 0, candidate, sample_weight=rows.weight)
    )
    for name in ("log_loss", "auc", "intercept"):
        pairs = [getattr(each, name) for each in found]
        spread = np.std([pair.difference for pair in pairs])
        assert np.mean([p.high - p.low for p in pairs]) / 3.92 == pytest.approx(spread, rel=0.2)
