import numpy as np
import pytest
from sklearn.metrics import log_loss

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.outcomes import Column, Outcomes, deciles, pool


def table(seed, values):
    random = np.random.default_rng(seed)
    rows = random.integers(1, 9, 200)
    columns = {"channel": Column(values, random.integers(len(values), size=200))}
    return Outcomes(random.normal(-1, 1, 200), 1.0 * rows, random.binomial(rows, 0.3), columns)


def test_a_weighted_entry_counts_as_that_many_rows():
    outcomes = table(0, ("web",)).under(Calibrator().shifted(0.4))
    counts = np.concatenate([outcomes.positives, outcomes.rows - outcomes.positives]).astype(int)
    label = np.repeat(np.repeat([1, 0], len(outcomes)), counts)
    probability = np.repeat(np.tile(outcomes.probability, 2), counts)
    assert outcomes.log_loss(outcomes.probability) == pytest.approx(log_loss(label, probability))
    cuts, _ = deciles(outcomes.probability, outcomes.rows)
    assert cuts.tolist() == deciles(probability, None)[0].tolist()


@pytest.mark.parametrize("value", ["app", "shop", "web", "unseen"])
def test_joining_and_pooling_keep_each_segments_totals(value):
    parts, segment = [table(1, ("app", "web")), table(2, ("shop", "web"))], (("channel", value),)

    def totals(outcomes):
        own = outcomes.where(outcomes.inside(segment))
        return np.array([own.rows.sum(), own.positives.sum(), own.rows @ own.logit])

    expected = sum(map(totals, parts))
    assert totals(Outcomes.concatenate(parts)) == pytest.approx(expected)
    assert totals(pool(parts, ["channel"])) == pytest.approx(expected)


def test_squared_weights_are_carried_and_a_table_without_them_has_weights_of_one():
    one = np.ones(1)
    plain = Outcomes(0 * one, 4 * one, one)
    sampled = Outcomes(
        0 * one, 21 * one, one, count=3 * one, squares=201 * one, positive_squares=one
    )
    assert Outcomes.concatenate([plain, sampled]).squares.tolist() == [4, 201]
    pooled = pool([plain, sampled], ())
    assert (pooled.count, pooled.squares, pooled.positive_squares) == (7, 205, 2)
    assert pool([plain], ()).count is None
