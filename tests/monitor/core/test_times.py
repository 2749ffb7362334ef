import pytest
from hypothesis import given
from hypothesis import strategies as st

from calwatch.core.times import YEAR, Period, instant, iso


@given(st.sampled_from(["1h", "1d", "7d", "30d", "1mo", "3mo"]), st.integers(YEAR, 200 * YEAR))
def test_an_instant_lies_in_its_period(text, at):
    period = Period.parse(text)
    number = period.containing(at)
    assert period.start(number) <= at < period.end(number)
    assert (str(period), instant(iso(at))) == (text, at)


@pytest.mark.parametrize(("text", "start"), [("7d", "2026-02-23"), ("1mo", "2026-03-01")])
def test_weeks_start_on_monday_and_months_on_the_first(text, start):
    period = Period.parse(text)
    assert period.start(period.containing(instant("2026-03-01T12:00"))) == instant(start)
