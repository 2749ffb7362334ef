import numpy as np
import pytest
from scipy.stats import beta

from calwatch.engine.measures.grades import BEYOND, backtest
from calwatch.engine.outcomes import Outcomes


def rows(probability, positives, trials=None):
    return Outcomes(np.array(probability), trials, np.array(positives), scale="probability")


def test_a_grade_takes_its_upper_bound_and_is_tested_against_its_mean():
    probability, positives = np.array([0.01, 0.02, 0.2]), np.array([9, 31, 180])
    first, empty, last = backtest(
        {"C": 0.5, "A": 0.02, "B": 0.1}, rows(probability, positives, np.full(3, 1000.0))
    )
    assert (first.name, first.n, first.positives) == ("A", 2000, 40)
    assert first.p_value == pytest.approx(beta.cdf(0.015, 40.5, 1960.5))
    assert (empty.low, empty.high, empty.n, empty.p_value) == (0.02, 0.1, 0, None)
    assert last.p_value > 0.9


def test_one_safe_row_is_not_significant():
    assert backtest({"A": 1}, rows([0.001], [0]))[0].p_value is None


def test_rows_beyond_the_scale_are_not_lost():
    grades = backtest({"A": 0.1}, rows([0.05, 0.5, 1.0], [0, 1, 1]))
    assert [(grade.name, grade.n) for grade in grades] == [("A", 1), (BEYOND, 2)]
