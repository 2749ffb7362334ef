import json

import numpy as np
import pandas as pd
import pytest

from calwatch import calibrators
from calwatch.analysis.replaying import replay_config
from calwatch.core.times import instant
from calwatch.engine.calibrator import Calibrator
from calwatch.store import events, registry
from tests.sites import Site, day, portfolio


def kinds(found):
    return [event.kind for event in found]


def offset(site):
    with site.read() as connection:
        return float(registry.in_force(connection, "m").calibrator.curve(-1.5)) + 1.5


@pytest.fixture
def shifted(site):
    return site.configure(segments=["channel"]).feed(*portfolio(shift=0.8))


@pytest.mark.parametrize("step", [1, 7])
def test_the_stepped_cycle_decides_as_the_replay_does(any_site, step):
    any_site.configure(segments=["channel"]).feed(*portfolio(days=42, shift=0.8, shift_from=20))
    stepped = [event for now in range(1, 44, step) for event in any_site.cycle(now)]
    replayed = replay_config(any_site.config).events
    assert {"drift", "promoted"} <= set(kinds(replayed))
    assert [event.to_dict() for event in stepped] == [event.to_dict() for event in replayed]


def test_a_first_cycle_reports_and_repairs_what_is_wrong_now(shifted):
    assert kinds(shifted.cycle(61)) == ["drift", "promoted"]
    assert offset(shifted) == pytest.approx(0.8, abs=0.15)
    before = shifted.status()
    assert (before["predictions"], before["labels"], before["promotions"]) == (24_000, 24_000, 1)
    assert shifted.cycle(61) == []
    assert shifted.status() == before


def test_a_first_cycle_tells_and_repairs_the_size_of_now(site):
    first, second = portfolio(shift=0.6, shift_from=15), portfolio(shift=1.6, shift_from=15)
    labels = second[1].where(second[0].timestamp >= day(35), first[1])
    drift, _ = site.configure().feed(first[0], labels).cycle(61)
    assert drift.details["size"] == pytest.approx(1.6, abs=0.2)
    assert offset(site) == pytest.approx(1.6, abs=0.15)


def test_a_first_cycle_is_silent_about_what_is_over(site):
    early = portfolio(days=40, shift=0.9, shift_from=20)
    late = portfolio(days=110, seed=1, prefix="q")
    keep = late[0].timestamp >= day(40)
    site.configure().feed(*early).feed(late[0][keep], late[1][keep], tag="2")
    assert "drift" in kinds(replay_config(site.config).events)
    assert site.cycle(110) == []
    assert (site.status()["state"], offset(site)) == ("ok", 0)


@pytest.mark.parametrize("first", ["the end", "the beginning", "the last labels"])
def test_a_history_that_comes_in_two_parts_is_judged_whole_at_once(site, first):
    predictions, labels = portfolio(shift=0.8)
    part = (
        predictions.timestamp < day(20)
        if first == "the beginning"
        else predictions.timestamp >= day(59)
    )
    site.configure().feed(
        predictions if first == "the last labels" else predictions[part], labels[part]
    )
    told = site.cycle(62.5) + site.feed(predictions, labels, tag="2").cycle(62.5)
    assert [kind for kind in kinds(told) if kind in ("drift", "promoted")] == ["drift", "promoted"]
    assert offset(site) == pytest.approx(0.8, abs=0.15)
    assert site.cycle(62.5) == []


def test_nothing_stamped_after_now_is_judged(shifted):
    assert shifted.cycle(29) == []
    assert shifted.status()["state"] == "ok"


def test_a_model_waits_until_something_is_due(shifted):
    shifted.configure(maturity="90d").cycle(30)
    status = shifted.status()
    assert (status["state"], status["calibrator"]) == ("waiting", Calibrator().fingerprint())


def test_a_stopped_feed_is_no_data_and_resolves_nothing(shifted):
    shifted.configure(repair="off")
    (drift,) = shifted.cycle(60)
    assert shifted.status()["state"] == "drift"
    assert "resolved" not in kinds(shifted.cycle(400))
    status = shifted.status()
    assert status["state"] == "no_data"
    assert drift.id in [event["id"] for event in status["incidents"]]


def test_a_period_waits_for_labels_that_are_delivered_the_next_morning(site, monkeypatch, cli):
    def judged_to(now):
        monkeypatch.setattr("calwatch.cycle.clock", lambda: instant(day(now)))
        cli("run", "--once")
        return site.status()["versions"][0]["judged_to"]

    predictions, labels = portfolio(days=20)
    site.configure().feed(predictions, labels[labels.timestamp < day(9.1)])
    assert judged_to(10.01) == day(9)
    site.drop("l2.parquet", labels[labels.timestamp < day(10.1)])
    assert judged_to(10.2) == day(10)


def test_a_clock_that_jumped_ahead_leaves_no_blind_spell(site):
    predictions, labels = portfolio(shift=0.8)
    early = predictions.timestamp < day(20)
    site.configure().feed(predictions[early], labels[early]).cycle(20)
    site.cycle(400)
    site.feed(predictions, labels, tag="2")
    assert {"drift", "promoted"} <= set(kinds(site.cycle(60)))


def test_a_new_version_does_not_inherit_the_calibrator(site):
    predictions, labels = portfolio(days=70, shift=0.8, shift_from=15)
    predictions["version"] = np.where(predictions.timestamp < day(55), "v1", "v2")
    site.configure(publish="out/{version}.json").feed(predictions, labels).cycle(54)
    (event,) = [event for event in site.cycle(56) if event.version == "v2"]
    assert (event.kind, event.cause) == ("data_quality", "new_version")
    repaired = site.status()["versions"][0]["calibrator"]
    assert site.status()["calibrator"] == Calibrator().fingerprint() != repaired
    published = [calibrators.read(site.folder / f"out/{v}.json") for v in ("v1", "v2")]
    assert [p.calibrator.fingerprint() for p in published] == [repaired, Calibrator().fingerprint()]
    assert [p.model_version for p in published] == ["v1", "v2"]


def test_the_configured_calibrator_is_the_start_in_a_cycle_and_a_replay(site):
    calibrators.write(site.folder / "start.json", Calibrator().shifted(0.8))
    predictions, labels = portfolio(shift=0.8, shift_from=0)
    site.configure(calibrator="start.json").feed(predictions.assign(version="v1"), labels)
    assert site.cycle(60) == replay_config(site.config).events == []
    assert (offset(site), site.status()["promotions"]) == (pytest.approx(0.8), 0)


def test_a_published_file_that_goes_missing_is_written_again(shifted):
    shifted.configure(publish="out/m.json").cycle(61)
    path = shifted.folder / "out/m.json"
    path.unlink()
    shifted.cycle(61)
    assert json.loads(path.read_text())["fingerprint"] == shifted.status()["calibrator"]


@pytest.mark.parametrize(
    "change",
    [
        {"segments": ["channel", "country"]},
        {"period": "7d"},
        {"period": "1mo"},
        {"maturity": "3d"},
        {"maturity": {"column": "closing", "plus": "1d"}},
        {"exclude": [{"from": "2026-01-10", "to": "2026-01-11"}]},
    ],
)
def test_changed_settings_rebuild_the_roll_ups(site, tmp_path, change):
    predictions, labels = portfolio(days=30, per_day=100)
    predictions["closing"] = predictions.timestamp + pd.Timedelta(days=2)
    site.configure(segments=["channel"]).feed(predictions, labels).cycle(30)
    site.configure(**{"segments": ["channel"]} | change).cycle(30)
    (tmp_path / "fresh").mkdir()
    fresh = Site(tmp_path / "fresh", "sqlite:///fresh.db")
    fresh.configure(**{"segments": ["channel"]} | change).feed(predictions, labels).cycle(30)
    assert site.rollups() == fresh.rollups()
    assert site.status() == fresh.status()


def test_an_incident_outlives_a_rebuild_that_bears_it_out(shifted):
    (drift,) = shifted.configure(repair="off").cycle(60)
    assert shifted.configure(repair="off", segments=["country"]).cycle(60) == []
    (resolved,) = shifted.configure(repair="off", exclude=[{"from": day(30), "to": day(99)}]).cycle(
        60
    )
    assert (resolved.kind, resolved.details["resolves"]) == ("resolved", drift.id)


def test_old_rows_do_not_count_against_a_new_calibrator_after_a_rebuild(site):
    site.configure().feed(*portfolio(shift=1.0, shift_from=45)).cycle(40)
    assert "promoted" in kinds(site.cycle(55))
    assert not {"drift", "promoted"} & set(kinds(site.configure(segments=["country"]).cycle(55)))


def test_a_model_that_leaves_the_config_has_its_incidents_resolved(shifted):
    (drift,) = shifted.configure(repair="off").cycle(60)
    config = shifted.folder / "calwatch.toml"
    text = config.read_text()
    config.write_text(text.replace('"m" =', '"other" =').replace("inbox", "nowhere"))
    assert [(e.kind, e.details["resolves"]) for e in shifted.cycle(60)] == [("resolved", drift.id)]
    config.write_text(text)
    assert kinds(shifted.cycle(60)) == ["drift"]
    with shifted.read() as connection:
        assert len(events.open_incidents(connection)) == 1


def test_one_failing_model_leaves_the_others_running(shifted, cli):
    broken = {"maturity": "1d", "calibrator": "absent.json"}
    shifted.configure({"models": {"broken": broken}})
    ended = cli("run", "--once", "--now", day(61), code=2)
    assert "absent.json" in ended.stderr
    assert shifted.status()["promotions"] == 1
