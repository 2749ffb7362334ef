import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from calwatch.engine.measures.ranking import Top, compare, top
from calwatch.engine.outcomes import Outcomes


def test_rows_tied_at_the_cut_count_in_proportion():
    p, y = np.array([0.9, 0.5, 0.5, 0.1]), np.array([1, 1, 0, 0])
    assert top(Outcomes(p, None, y), [1, 2, 9]) == [
        Top(1, 1, 0.5, 2),
        Top(2, 0.75, 0.75, 1.5),
        Top(4, 0.5, 1, 1),
    ]


def test_the_paired_error_matches_the_spread_over_samples():
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        y = rng.random(500) < 0.2
        one = (y + rng.normal(size=500)).round(1)
        other = one + rng.normal(size=500)
        found.append(compare(Outcomes(one, None, 1.0 * y), one, other))
    assert found[-1].auc == pytest.approx(roc_auc_score(y, one))
    assert found[-1].other_auc == pytest.approx(roc_auc_score(y, other))
    spread = np.std([c.auc - c.other_auc for c in found])
    assert np.mean([c.error for c in found]) == pytest.approx(spread, rel=0.1)
