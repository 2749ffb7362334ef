import numpy as np
import pytest

from calwatch.engine.logodds import expit
from calwatch.engine.measures import measure_rows
from calwatch.engine.measures.shifts import Part, judge
from calwatch.engine.outcomes import Column


def outcomes(groups, rows, centre, shift, family=1):
    rng = np.random.default_rng(0)
    z = rng.normal(centre, 1.5, groups * rows)
    y = rng.random(len(z)) < expit(z + shift)
    column = Column(tuple(map(str, range(groups))), np.arange(len(z)) % groups)
    parts = [Part((), None, m.figures) for m in measure_rows(expit(z), y, {"g": column}, [("g",)])]
    families = [parts[i : i + family] for i in range(0, groups, family)]
    return [[s.outcome for s in judge(each, 0.1, 0.05, 0.15)] for each in families]


@pytest.mark.parametrize(("rows", "centre"), [(3, -3), (100, -7), (1000, -1)])
@pytest.mark.parametrize("shift", [-0.1, 0.1])
def test_an_error_at_the_tolerance_is_rarely_condemned_in_any_part(rows, centre, shift):
    families = outcomes(1000, rows, centre, shift, family=10)
    assert np.mean([bool({"too_low", "too_high"} & set(each)) for each in families]) <= 0.05


def test_rows_that_are_enough_to_pass_catch_an_error_of_0_4():
    assert {each[0] for each in outcomes(100, 1400, -1, 0.0)} == {"ok"}
    assert np.mean([each == ["too_low"] for each in outcomes(100, 1400, -1, 0.4)]) > 0.95


@pytest.mark.parametrize(
    ("p", "y", "outcome"), [(0.05, 0, "too_high"), (0.0, 1, "too_low"), (0.0, 0, "too_few")]
)
def test_one_class_is_still_judged(p, y, outcome):
    figures = measure_rows(np.full(500, p), np.full(500, y))[0].figures
    assert judge([Part((), None, figures)], 0.1, 0.05, 0.15)[0].outcome == outcome
