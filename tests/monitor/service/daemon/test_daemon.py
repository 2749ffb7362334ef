"""The daemon as a process, beside real servers."""

import json
import signal
import socket
import time

import pytest

from calwatch.errors import StoreError
from calwatch.store.leader import Leadership
from tests.daemons import drifting, stepped
from tests.servers import TOKEN, Alertmanager, Daemon, Postgres, Webhook, until
from tests.sites import Site, day

ROW = {"id": "a", "timestamp": day(0), "score": 0.1}


def cycles(daemon):
    return daemon.metric("calwatch_cycles_total", result="good")


def after_more_cycles(daemon, count=3):
    target = cycles(daemon) + count
    until(lambda: cycles(daemon) >= target)


def test_drift_stays_active_in_alertmanager_until_calwatch_resolves_it(site):
    with Alertmanager(site.folder, resolve_timeout="1s") as manager, Webhook() as hook:
        routes = [{"alertmanager": manager.url}, {"webhook": hook.url, "kinds": ["drift"]}]
        site.configure({"alerts": routes, "every": "1h"}, repair="off").feed(*drifting())
        with Daemon(site.folder) as daemon:
            (alert,) = until(lambda: manager.active(alertname="CalwatchDrift"))
            until(lambda: daemon.metric("calwatch_outbox_alerts") == 0 and hook.events)
            assert daemon.stop() == 0
            time.sleep(1.5)  # past resolve_timeout, with nothing to repeat the alert
            assert manager.active(alertname="CalwatchDrift")

            incidents = site.status()["incidents"]
            daemon.start().ready()
            assert daemon.metric("calwatch_model_state", state="drift") == 1
            assert site.status()["incidents"] == incidents
            (same,) = manager.active(alertname="CalwatchDrift")
            assert (same["labels"], same["startsAt"]) == (alert["labels"], alert["startsAt"])
            assert daemon.stop() == 0
            assert [told["kind"] for told in hook.events] == ["drift"], "a restart pages nobody"

            config = site.folder / "calwatch.toml"
            config.write_text(
                config.read_text().replace('"m"', '"successor"').replace("inbox", "x")
            )
            daemon.start().ready()
            until(lambda: not manager.active(alertname="CalwatchDrift") and len(hook.events) == 2)
            assert hook.events[1]["cause"] == "model_removed"
            assert daemon.metric("calwatch_model_state", model="m") is None
        lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert [line["model"] for line in lines if line.get("kind") == "drift"] == ["m"]
    assert {line["level"] for line in lines} == {"info"}
    assert TOKEN not in daemon.log


def test_of_two_daemons_one_leads_and_the_other_takes_over(any_site, cli):
    with Webhook() as hook:
        any_site.configure({"every": "0.2s", "alerts": [{"webhook": hook.url}]})
        with Daemon(any_site.folder) as first, Daemon(any_site.folder) as second:
            cli("pause")
            until(lambda: second.metric("calwatch_repairs_paused") == 1)
            until(lambda: hook.events and first.metric("calwatch_outbox_alerts") == 0)
            assert second.http.post("/v1/models/m/predictions", json=[ROW]).is_success
            after_more_cycles(first)
            assert (second.metric("calwatch_leader"), cycles(second)) == (0, 0)
            assert second.metric("calwatch_alert_attempts_total") == 0
            first.kill()
            cli("resume")
            after_more_cycles(second)
            until(lambda: len(hook.events) > 1)
    assert [told["kind"] for told in hook.events] == ["paused", "resumed"]


def test_a_database_restart_costs_only_the_cycles_that_it_covers(tmp_path):
    with Postgres() as database:
        site = Site(tmp_path, database.store_url).configure({"every": "0.2s"})
        with Daemon(tmp_path) as first, Daemon(tmp_path) as second:
            assert first.http.post("/v1/models/m/predictions", json=[ROW]).is_success
            database.stop(signal.SIGQUIT)
            until(lambda: first.metric("calwatch_store_up") == 0)
            assert first.http.get("/readyz").status_code == 503
            assert first.http.get("/healthz").is_success
            assert first.http.post("/v1/models/m/predictions", json=[ROW]).status_code == 503
            database.start()
            both = first.ready(), second.ready()
            (leader,) = until(lambda: [one for one in both if one.metric("calwatch_leader")])
            after_more_cycles(leader, 6)
            assert sum(one.metric("calwatch_leader") for one in both) == 1
            assert site.status()["predictions"] == 1
            assert "Traceback" not in first.log + second.log


def test_a_leader_whose_session_ends_learns_that_it_has_lost_the_lead(
    tmp_path, postgres, monkeypatch
):
    monkeypatch.setattr("calwatch.store.leader._SILENCE", "500ms")
    with Site(tmp_path, postgres).configure().store() as store:
        frozen, other = Leadership(store), Leadership(store)
        assert frozen.claim()
        until(other.claim)
        with pytest.raises(StoreError):
            frozen.claim()
        assert not frozen.claim()
        frozen.release()
        other.release()


def test_sigterm_in_mid_cycle_exits_promptly_with_zero_and_loses_nothing(site):
    scratch = site.folder / "scratch"
    scratch.mkdir()
    site.configure().feed(*drifting())
    with site.store() as store, Daemon(site.folder, {"TMPDIR": str(scratch)}) as daemon:
        daemon.ready().stop()
        site.drop("p2.csv", f"id,timestamp,score\nlate,{day(0)},0.1\n")
        with store.write("m"):  # the cycle would wait two minutes for this
            daemon.start()
            until(lambda: list(scratch.iterdir()))
            assert daemon.http.get("/readyz").json()["reason"] == "the first cycle has not ended"
            assert daemon.stop() == 0
        assert not list(scratch.iterdir())
        assert daemon.start().ready().metric("calwatch_predictions") == 16_001


def test_one_failing_model_leaves_the_daemon_ready_and_all_failing_does_not(site):
    (site.folder / "file").touch()
    broken = {"maturity": "1d", "publish": "file/x.json"}
    for settings, status in (({}, 200), ({"publish": "file/y.json"}, 503)):
        with stepped(site.configure({"models": {"broken": broken}}, **settings)) as daemon:
            daemon.jobs.lead()
            daemon.jobs.cycle()
            assert daemon.http.get("/readyz").status_code == status
            assert daemon.metric("calwatch_model_failing", model="broken") == 1


def test_a_start_that_cannot_work_says_why(site, cli, monkeypatch):
    monkeypatch.setenv("CALWATCH_TOKEN", " ")
    site.configure()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address}: the port is in use" in cli("run", "--listen", address, code=2).stderr
        site.configure({"listen": address})
        assert f"{address}: the port is in use" in cli("run", code=2).stderr
    assert "set CALWATCH_TOKEN" in cli("run", "--listen", "0.0.0.0:0", code=2).stderr
    assert "not HOST:PORT" in cli("run", "--listen", "9470", code=2).stderr
    assert "add --once" in cli("run", "--now", "2026-01-01", code=2).stderr
    site.configure(labels={"url": "${UNSET_WAREHOUSE}", "table": "labels"})
    assert "set UNSET_WAREHOUSE" in cli("run", code=2).stderr
