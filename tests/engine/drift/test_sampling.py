import numpy as np
import pandas as pd
import pytest

import calwatch
from benchmarks.quality import logs
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.likelihood import residuals
from calwatch.engine.drift.sampling import effective
from calwatch.engine.logodds import expit
from calwatch.engine.outcomes import Column, Outcomes, pool

CHANCES = {
    "negatives sampled": lambda z, y, app, u: np.where(y, 1.0, 0.1),
    "negatives sampled by segment": lambda z, y, app, u: np.where(y | app, 1.0, 0.02),
    "blocked by score and segment": lambda z, y, app, u: np.where(z + app > -1.2, 0.05, 1.0),
    "blocked by a rule that knows more": lambda z, y, app, u: np.where(u < 0.015 + y / 10, 0.05, 1),
}
WEEKLY = {"period": "7d", "maturity": "1h", "segments": ["channel"]}


def sampled_period(random, chances):
    z, app = random.normal(-3.4, 1.0, 1500), random.random(1500) < 0.3
    y = random.random(1500) < expit(z)
    chance = chances(z, y, app, random.random(1500))
    rows = Outcomes(z, None, y, {"channel": Column(("app", "shop"), 1 - app)})
    rows = rows.counting(np.ones(1500), 1.0 * y, 1.0 / chance)
    return pool([rows.where(random.random(1500) < chance)], ["channel"])


@pytest.mark.parametrize("name", CHANCES)
def test_effective_rows_are_unbiased_and_vary_as_plain_rows_do(name):
    random = np.random.default_rng(0)
    periods = [sampled_period(random, CHANCES[name]) for _ in range(900)]
    plain = effective(periods.__getitem__, range(900), Calibrator(), [("channel",)])
    totals = []
    for sums in map(plain, range(900)):
        parts = np.array([sums.logit < 9, sums.logit > -2, sums.inside((("channel", "app"),))])
        totals.append(np.array(residuals(sums, sums.logit)) @ parts.T)
    surplus, information = np.transpose(totals, (1, 0, 2))
    assert np.abs(surplus.sum(axis=0) / information.sum(axis=0)).max() < 0.07
    assert (surplus**2).sum(axis=0) / information.sum(axis=0) == pytest.approx([0.95] * 3, abs=0.3)


def shifted(rows, weeks=(8, 6)):
    table = rows(np.random.default_rng(1), np.repeat([0.0, 0.8], weeks))
    days = pd.to_timedelta(table.pop("period") * 7 + 1, unit="D")
    return table.assign(timestamp=pd.Timestamp("2024-01-01") + days)


def told(table, **settings):
    return [(e.kind, e.time, e.summary) for e in calwatch.replay(table, **WEEKLY | settings).events]


@pytest.mark.parametrize("name", ["one negative in ten", "blocked, 5% let through"])
@pytest.mark.parametrize("factor", [1e-6, 370.0])
def test_rescaling_all_weights_changes_no_event(name, factor):
    table = shifted(logs.LOGS[name].rows)
    events = told(table)
    assert {"drift", "promoted"} <= {kind for kind, *_ in events}
    assert told(table.assign(sample_weight=table.sample_weight * factor)) == events


def test_counts_and_equal_weights_give_the_events_of_their_rows():
    table = shifted(logs.population)
    events = told(table)
    assert told(shifted(logs.LOGS["impressions and clicks"].rows)) == events
    assert told(table.assign(sample_weight=7.0)) == events


def test_a_drift_event_has_the_figures_that_check_gives_for_its_rows():
    table = shifted(logs.LOGS["blocked, 5% let through"].rows)
    told = next(e for e in calwatch.replay(table, **WEEKLY).events if e.kind == "drift").details
    first, last = (pd.Timestamp(told["measured_on"][end]) for end in ("first", "last"))
    times = table.timestamp.dt.tz_localize("UTC")
    rows = table[(times >= first) & (times < last + pd.Timedelta(days=7))]
    checked = calwatch.check(rows).overall
    assert told["rows"] == checked.n
    assert told["observed_rate"] == pytest.approx(checked.observed_rate)
    assert told["size"] == pytest.approx(checked.intercept, abs=0.005)
    assert told["effective_rows"] == pytest.approx(checked.effective_n, abs=1)
    interval = [checked.intercept_low, checked.intercept_high]
    assert told["interval"] == pytest.approx(interval, abs=0.05)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_late_labels_of_a_sample_are_reviewed_alike_at_any_scale(factor):
    """The feed dies after 80 days. Nothing else is wrong."""
    random = np.random.default_rng(2)
    rows = logs.LOGS["blocked, 5% let through"].rows(random, np.zeros(90))
    rows["timestamp"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.pop("period"), unit="D")
    delays = pd.to_timedelta(random.exponential(3.0, len(rows)), unit="D")
    labels = rows[["id", "label"]].assign(timestamp=rows.timestamp + delays)
    labels = labels[(labels.label == 1) & (labels.timestamp < "2024-03-21")]
    rows = rows.drop(columns="label").assign(sample_weight=rows.sample_weight * factor)
    replay = calwatch.replay(rows, labels, period="1d", maturity="20d", unlabelled="negative")
    assert [(event.kind, event.cause) for event in replay.events] == [
        ("data_quality", "label_feed_quiet")
    ]
