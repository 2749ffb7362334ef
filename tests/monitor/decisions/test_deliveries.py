"""The order in which predictions and labels are delivered changes nothing that is concluded."""

import numpy as np
import pandas as pd
import pytest

import calwatch
from calwatch import calibrators
from calwatch.engine.calibrator import Calibrator
from tests.sites import START, Site, day, portfolio

HOUR = 1 / 24


def kinds(events):
    return [event.kind for event in events]


def by_day(rows):
    return dict(list(rows.groupby((rows.timestamp - START).dt.days)))


def deliver(site, deliveries, until, live=True):
    """Drop each (time, name, rows) when its time has come, with a cycle after each time."""
    events = []
    for now in sorted({at for at, _, _ in deliveries} | {until}):
        for _, name, rows in (each for each in deliveries if each[0] == now):
            site.drop(f"{name}.parquet", rows)
        events += site.cycle(now, live)
    return events


def daily(prefix, rows, after):
    return [(n + 1 + after, f"{prefix}{n}", part) for n, part in by_day(rows).items()]


def other_site(site):
    (site.folder / "clean").mkdir()
    return Site(site.folder / "clean", "sqlite:///calwatch.db")


def conclusions(site):
    status = site.status()
    versions = [(v["version"], v["state"], v["judged_to"]) for v in status["versions"]]
    incidents = [(e["kind"], e["version"]) for e in status["incidents"]]
    counts = [status[key] for key in ("predictions", "labels", "unmatched_labels", "set_aside")]
    return status["state"], status["version"], versions, incidents, counts, site.rollups()


@pytest.mark.parametrize("seed", range(4))
def test_random_deliveries_end_as_a_clean_one_does(site, seed):
    random, days = np.random.default_rng(seed), 22
    shift = [0.9, 0.0][seed % 3 == 2]
    predictions, labels = portfolio(days, shift=shift, shift_from=10, seed=seed)
    predictions["version"] = np.where(predictions.timestamp < day(6), "v1", "v2")
    settings = {"maturity": ["1d", "3d"][seed % 2], "repair": "off"}
    deliveries = []
    for prefix, rows in (("p", predictions), ("l", labels)):
        for at, name, part in daily(prefix, rows, 0):
            # On time, early, late by hours or by days; and some of them twice.
            at = min(at + random.choice([0, 0, -1, 0.25, 2, 5]), days + 3)
            deliveries.append((at, name, part))
            if random.random() < 0.15:
                deliveries.append((min(at + 3, days + 3), f"{name}-again", part))
    first = by_day(labels)[8]
    wrong = first.assign(label=1 - first.label, timestamp=first.timestamp - pd.Timedelta(seconds=1))
    stray = predictions[:1].assign(id="stray", timestamp=pd.Timestamp("1970-01-02", tz="UTC"))
    deliveries += [(9, "l-wrong", wrong), (random.integers(3, 15), "p-stray", stray)]

    events = deliver(site.configure(**settings), deliveries, days + 3, live=seed < 3)
    clean = other_site(site).configure(**settings)
    clean.feed(pd.concat([predictions, stray]), pd.concat([labels, wrong]))
    clean.cycle(days + 3, live=seed < 3)
    assert conclusions(site) == conclusions(clean)
    assert any(e.kind == "drift" and e.version == "v2" for e in events) == bool(shift)


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("maturity", ["5d", "1d"])
def test_predictions_that_come_after_their_labels_are_judged(site, live, maturity):
    predictions, labels = portfolio(days=22, shift=0.9, shift_from=9)
    predictions["version"] = np.where(predictions.timestamp < day(9), "v1", "v2")
    deliveries = daily("l", labels, 0)[:-1] + daily("p", predictions, 2 * HOUR)
    events = deliver(site.configure(maturity=maturity), deliveries, 22.5, live)
    assert {("drift", "v2"), ("promoted", "v2")} <= {(e.kind, e.version) for e in events}
    assert site.status()["state"] in ("ok", "drift")


def test_a_version_whose_predictions_all_come_late_is_found(site):
    predictions, labels = portfolio(days=20, per_day=800, shift=0.9, shift_from=0)
    calm = portfolio(days=20, per_day=800)[1]
    predictions["version"] = np.where(predictions.index % 12, "main", "small")
    small = predictions.version == "small"
    site.configure(repair="off", maturity="8d").drop("l.parquet", labels.where(small, calm))
    site.drop("p.parquet", predictions[~small])
    events = deliver(site, daily("p", predictions[small], 5), 28, live=False)
    assert [event.version for event in events if event.kind == "drift"] == ["small"]


def test_a_repair_on_labels_that_are_then_corrected_is_undone(site):
    predictions, labels = portfolio(days=30)
    labels = labels[["id", "label"]]
    spoilt = (predictions.timestamp >= day(20)) & (labels.index % 6 == 0)
    site.configure(publish="m.json").feed(predictions, labels.assign(label=labels.label | spoilt))
    assert kinds(site.cycle(18) + site.cycle(27))[:2] == ["drift", "promoted"]
    site.drop("l-corrected.csv", labels)
    assert ("rolled_back", "evidence_revised") in [(e.kind, e.cause) for e in site.cycle(27.1)]
    assert calibrators.read(site.folder / "m.json").calibrator == Calibrator()
    assert (site.status()["state"], site.status()["incidents"]) == ("ok", [])


def test_a_sound_repair_outlives_a_late_delivery(site):
    predictions, labels = portfolio(days=40, shift=0.8, shift_from=20)
    late = (predictions.timestamp >= day(30)) & (predictions.index % 2 == 0)
    site.configure().feed(predictions[~late], labels[~late])
    assert "promoted" in kinds(site.cycle(18) + site.cycle(38))
    repaired = site.status()["calibrator"]
    assert site.feed(predictions, labels, tag="2").cycle(38.1) == []
    assert site.status()["calibrator"] == repaired


def test_a_version_that_is_mapped_afterwards_is_judged_apart(site):
    predictions, shifted = portfolio(days=30, per_day=800, shift=0.9, shift_from=10)
    predictions["release"] = np.where(predictions.index % 2, "v1", "v2")
    labels = shifted.where(predictions.release == "v2", portfolio(days=30, per_day=800)[1])
    site.configure(repair="off").feed(predictions, labels).cycle(30)
    site.configure(repair="off", columns={"version": "release"}).cycle(30)
    status = site.status()
    assert {v["version"]: v["state"] for v in status["versions"]} == {"v1": "ok", "v2": "drift"}
    assert [incident["version"] for incident in status["incidents"]] == ["v2"]


def test_a_label_from_the_far_future_closes_no_period_early(site):
    predictions, labels = portfolio(days=20, per_day=600)
    labels = labels[labels.label == 1].copy()
    labels["timestamp"] = predictions.timestamp + pd.Timedelta(minutes=5)
    stray = labels[:1].assign(timestamp=pd.Timestamp("2199-01-01", tz="UTC"))
    deliveries = daily("p", predictions, 0) + daily("l", labels, 8 * HOUR) + [(2, "l-stray", stray)]
    site.configure(maturity="1h", unlabelled="negative")
    assert deliver(site, deliveries, 20.5) == []
    assert site.status()["state"] == "ok"


@pytest.mark.parametrize("stamp", ["1970-01-01", "2025-06-01", "2199-01-01"])
def test_a_stray_time_hides_no_stopped_feed_and_changes_no_replay(site, stamp):
    predictions, labels = portfolio(days=30, shift=0.8, shift_from=15)
    stray = predictions[:1].assign(id="stray", timestamp=pd.Timestamp(stamp, tz="UTC"))
    more = pd.concat([predictions, stray])
    site.configure().feed(more, labels).cycle(45)
    assert site.status()["state"] == "no_data"
    plain, strayed = (calwatch.replay(p, labels, maturity="1d") for p in (predictions, more))
    assert strayed.events == plain.events
    assert strayed.models[0].summary.state == plain.models[0].summary.state
