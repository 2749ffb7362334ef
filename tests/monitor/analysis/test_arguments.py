"""The Python functions take their arguments alike."""

import pandas as pd
import pytest

import calwatch
from calwatch.errors import CalwatchError
from tests.scored import scored

pytestmark = pytest.mark.parametrize("function", [calwatch.check, calwatch.gate, calwatch.replay])


@pytest.mark.parametrize("days", [0, 10])
def test_a_lone_segment_and_a_timedelta_are_taken(function, days):
    loose = function(scored(500), segments="country", maturity=pd.Timedelta(days=days))
    strict = function(scored(500), segments=["country"], maturity=f"{days}d")
    assert loose.to_dict() == strict.to_dict()


@pytest.mark.parametrize(("typo", "meant"), [("segment", "segments"), ("column", "columns")])
def test_an_unknown_argument_names_the_nearest_known_one(function, typo, meant):
    with pytest.raises(CalwatchError, match=f"nearest known one is `{meant}`"):
        function(scored(50), maturity="1d", **{typo: "country"})
