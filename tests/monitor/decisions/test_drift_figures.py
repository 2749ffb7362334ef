"""Every number of a drift event is about the rows that it names, and agrees with `check`."""

import numpy as np
import pandas as pd
import pytest

import calwatch
from calwatch.engine.logodds import expit
from tests.sites import START

DAYS, ROWS, CHANGE = 26, 2500, 14
SETTINGS = {"segments": ["side", "region"], "maturity": "1d"}


def book(seed, truth):
    """`truth(z, side, region, day)` gives the true log-odds from the day of the change on."""
    random = np.random.default_rng(seed)
    at = np.sort(random.uniform(0, DAYS, DAYS * ROWS))
    z, side = random.normal(-1.6, 1.0, len(at)), random.choice(["x", "y"], len(at))
    region = random.choice(["east", "north", "west"], len(at), p=[0.2, 0.3, 0.5])
    true = np.where(at < CHANGE, z, truth(z, side, region, at))
    return pd.DataFrame(
        {
            "id": np.arange(len(at)),
            "timestamp": (START + pd.to_timedelta(at, unit="D")).floor("s"),
            "score": expit(z),
            "label": (random.random(len(at)) < expit(true)).astype(int),
            "side": side,
            "region": region,
        }
    )


@pytest.fixture(params=["first cycle", "replay"])
def drifts(request, site):
    def of(rows):
        if request.param == "replay":
            events = calwatch.replay(rows, repair="off", **SETTINGS).events
        else:
            site.configure(labels=None, repair="off", **SETTINGS).drop("p.parquet", rows)
            events = site.cycle(DAYS + 1)
        return [event for event in events if event.kind == "drift"]

    return of


def assert_agrees_with_check(event, rows):
    told, day = event.details, pd.Timedelta(days=1)
    first, last = (pd.Timestamp(told["measured_on"][end]) for end in ("first", "last"))
    rows = rows[(rows.timestamp + day).between(first, last + day, inclusive="left")]
    for column, value in event.segment:
        rows = rows[rows[column] == value]
    checked = calwatch.check(rows).overall
    assert told["rows"] == checked.n
    assert told["observed_rate"] == pytest.approx(checked.observed_rate)
    assert told["mean_probability"] == pytest.approx(checked.mean_probability, rel=1e-3)
    for number in (f"{checked.n:,}", f"{checked.observed_rate:.1%}", f"{abs(told['size']):.2f}"):
        assert number in event.summary
    for error in (told, *told["also"]):
        slack, figures = 0.01, checked
        if "between" in error:  # A band's edges are only as fine as the roll-ups' bins.
            band = rows[rows.score.between(*error["between"])]
            slack, figures = 0.08, calwatch.check(band).overall
        name, right = ("slope", 1.0) if error["unit"] == "slope" else ("intercept", 0.0)
        low, high = error["interval"]
        assert error["size"] == pytest.approx(getattr(figures, name), abs=slack)
        assert low - slack < getattr(figures, f"{name}_low")
        assert high + slack > getattr(figures, f"{name}_high")
        assert not low < right < high


def test_half_the_rows_up_and_half_down_are_two_segments(drifts):
    rows = book(0, lambda z, side, *_: z + np.where(side == "x", 0.8, -0.8))
    found = drifts(rows)
    assert sorted((event.segment, event.details["size"]) for event in found) == [
        ((("side", "x"),), pytest.approx(0.8, abs=0.15)),
        ((("side", "y"),), pytest.approx(-0.8, abs=0.15)),
    ]
    for event in found:
        assert_agrees_with_check(event, rows)
        assert event.details["left_alone"] == "segment_not_repairable"


@pytest.mark.parametrize("seed", range(5))
def test_several_drifts_at_once_are_each_told_as_check_measures_them(drifts, seed):
    random = np.random.default_rng(seed)
    x, y, east, west = random.choice([-0.9, -0.5, 0.0, 0.5, 0.9], 4, replace=False)
    slope = random.choice([0.6, 1.0, 1.4])

    def truth(z, side, region, _):
        offsets = np.where(side == "x", x, y) + east * (region == "east")
        return slope * (z + 1.6) - 1.6 + offsets + west * (region == "west")

    rows = book(seed, truth)
    found = drifts(rows)
    assert found
    for event in found:
        assert_agrees_with_check(event, rows)


def test_a_first_cycle_leads_with_the_error_that_there_is_now(site):
    rows = book(1, lambda z, side, region, at: np.where(at < 18, 0.5 * (z - 1.3), z + 0.7))
    site.configure(labels=None, repair="off", **SETTINGS).drop("p.parquet", rows)
    (event,) = (event for event in site.cycle(DAYS + 1) if event.kind == "drift")
    assert (event.cause, event.details["left_alone"]) == ("base_rate", None)
    assert event.details["size"] == pytest.approx(0.7, abs=0.1)
    assert_agrees_with_check(event, rows)
