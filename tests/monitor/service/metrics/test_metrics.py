import subprocess

import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event

from calwatch.service.metrics import exposition
from tests.daemons import stepped
from tests.servers import binary, metric
from tests.sites import portfolio


def series(text):
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


def segments(text, name="calwatch_rows"):
    return {sample.labels["segment"] for sample in series(text) if sample.name == name}


def test_the_figures_are_those_of_the_due_rows(site):
    predictions, labels = portfolio(days=10)
    site.configure(segments=["country"], decision_region=[0.1, 0.3])
    site.feed(predictions, labels).cycle(12)
    rows = predictions.merge(labels, on="id").query("country == 'NA'")
    with stepped(site) as daemon:
        text = daemon.metrics()
        assert daemon.http.get("/metrics").headers["Content-Encoding"] == "gzip"
        plain = daemon.http.get("/metrics", headers={"Accept-Encoding": "identity"}).text
    namibia = {"model": "m", "segment": "country=NA"}
    assert metric(text, "calwatch_rows", **namibia) == len(rows)
    assert metric(text, "calwatch_bucket_rows", **namibia) == len(rows)
    assert metric(text, "calwatch_observed_rate", **namibia) == pytest.approx(rows["label"].mean())
    assert metric(text, "calwatch_mean_probability", **namibia) == pytest.approx(
        rows["score"].mean(), rel=1e-3
    )
    assert metric(text, "calwatch_region_rows", **namibia) == pytest.approx(
        rows["score"].between(0.1, 0.3).sum(), rel=0.05
    )
    assert metric(text, "calwatch_predictions") == 4000
    assert metric(text, "calwatch_calibrator_info", fingerprint=site.status()["calibrator"]) == 1
    assert plain.partition("process_")[0] == text.partition("process_")[0]
    assert not [family for family in REGISTRY.collect() if family.name.startswith("calwatch")]


def test_any_segment_name_and_any_number_of_models_make_a_sound_scrape(site):
    predictions, labels = portfolio(days=5, per_day=120)
    names = ['a"b\\c\nd', "all", "(missing)", None, "x" * 200 + "1", "x" * 200 + "2"]
    predictions["channel"] = names * 100
    twin = {"predictions": "inbox/p*", "labels": "inbox/l*", "maturity": "1d"}
    site.configure({"models": {"twin": twin}}, segments=["channel"])
    site.feed(predictions, labels).cycle(7)
    with stepped(site) as daemon:
        text = daemon.metrics()
    keys = [(sample.name, *sorted(sample.labels.items())) for sample in series(text)]
    assert len(keys) == len(set(keys))
    assert {"all", "channel=all", 'channel=a"b\\c\nd'} < segments(text)
    assert [len(name) for name in segments(text) if "xxx" in name] == [100, 100]
    subprocess.run([binary("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_an_id_used_as_a_segment_cannot_flood_prometheus(site):
    predictions, labels = portfolio(days=5)
    site.configure({"max_series": 100}, segments=["customer"])
    site.feed(predictions.assign(customer=predictions["id"]), labels).cycle(7)
    with stepped(site) as daemon:
        text = daemon.metrics()
    assert sum(s.labels.get("segment", "all") != "all" for s in series(text)) <= 100
    assert metric(text, "calwatch_segments_left_out") > 0


def test_when_series_are_short_the_drifting_segment_is_kept(site):
    calm, shifted = portfolio(days=40), portfolio(days=40, per_day=100, shift=1.5, prefix="s")
    site.configure({"max_series": 5}, segments=["channel"], repair="off").feed(*calm)
    site.feed(shifted[0].assign(channel="phone"), shifted[1], "2").cycle(41)
    with stepped(site) as daemon:
        assert segments(daemon.metrics()) == {"all", "channel=phone"}
        assert daemon.metric("calwatch_model_state", state="drift") == 1


def test_a_retired_segment_leaves_the_next_scrape(site):
    predictions, labels = portfolio(days=45, per_day=60)
    predictions.loc[:100, "channel"] = "fax"
    site.configure(segments=["channel"]).feed(predictions, labels).cycle(10)
    with stepped(site) as daemon:
        assert "channel=fax" in segments(daemon.metrics())
        site.cycle(46)
        assert "fax" not in daemon.metrics()
        assert "channel=web" in segments(daemon.metrics())


def test_an_act_beside_the_daemon_shows_and_only_changes_are_rendered(any_site, cli, monkeypatch):
    any_site.configure().feed(*portfolio(days=5)).cycle(7)
    with stepped(any_site) as daemon:
        before = daemon.metric("calwatch_mean_probability")
        cli("calibrators", "shift", "--offset", "1", "--now", "2026-01-12")
        assert daemon.metric("calwatch_mean_probability") > 1.5 * before
        assert daemon.metric("calwatch_events_total", kind="promoted") == 1
        monkeypatch.delattr(exposition, "standing")
        daemon.jobs.observe()
        statements = []
        event.listen(daemon.store.engine, "before_execute", lambda *a: statements.append(a))
        assert "calwatch_ece" in daemon.http.get("/metrics").text
        assert not statements, "a scrape reads nothing from the store"
