import hashlib
import hmac
import json
import logging
import sys
import threading
from typing import get_args
from urllib.parse import urlsplit

import pytest
import requests

from calwatch.config import parse
from calwatch.core.findings import Kind
from calwatch.service.alerts import messages
from calwatch.service.alerts.dispatcher import dispatchers
from calwatch.service.alerts.receivers import DeliveryError
from tests.daemons import drifting, event, resolution, tell
from tests.servers import Alertmanager, Webhook, free_port

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it


def message(told, opening=None):
    return messages.message(told, parse({"public_url": "https://calwatch.test/"}), opening)


def receiver(site, **route):
    return dispatchers(site.configure({"alerts": [route]}).config)[0].receiver


def test_a_message_says_what_where_since_when_how_large_what_was_done_and_what_to_do(site):
    told = messages.message(event(), site.configure(repair="approve").config)
    assert told.title == "Calibration drift: m, channel=web"
    for words in ("0.61 log-odds", "Since: 2026-01-05", "your approval", "calwatch pause -m m"):
        assert words in told.body


def test_a_drift_that_may_not_be_repaired_promises_no_challenger(site):
    told = messages.message(event(left_alone="segment_not_repairable"), site.configure().config)
    assert "Done: Left alone, because" in told.body


@pytest.mark.parametrize("kind", get_args(Kind))
def test_every_kind_has_its_words(kind):
    body = message(event(kind, fingerprint="3f9a61c2" * 8)).body
    assert "\nDone: " in body
    assert "\nTo do: " in body
    assert "{" not in body
    assert "https://calwatch.test/incidents/" in body


def test_a_webhook_is_signed_over_its_exact_body(site, monkeypatch):
    monkeypatch.setenv("HOOK_KEY", "a signing key")
    with Webhook() as hook:
        receiver(site, webhook=hook.url, secret="${HOOK_KEY}").send(message(event()))
        receiver(site, webhook=hook.url).send(message(event()))
    signed, plain = hook.posts
    expected = hmac.new(b"a signing key", signed.content, hashlib.sha256).hexdigest()
    assert signed.headers["X-Calwatch-Signature"] == f"sha256={expected}"
    assert signed.headers["Idempotency-Key"] == event().id
    assert "X-Calwatch-Signature" not in plain.headers
    assert plain.json["link"] == f"https://calwatch.test/incidents/{event().id}"


def test_a_redirect_or_a_silence_is_no_delivery(site):
    with Webhook(lambda post: 302) as hook, pytest.raises(DeliveryError, match="302"):
        receiver(site, webhook=hook.url).send(message(event()))
    over = threading.Event()
    with Webhook(lambda post: over.wait(30) and 200) as hook:
        with pytest.raises(DeliveryError, match=r"did not answer in 0\.1 s"):
            receiver(site, webhook=hook.url, timeout="0.1s").send(message(event()))
        over.set()


def test_apprise_carries_the_words(site):
    with Webhook() as hook:
        route = receiver(site, apprise=f"json://127.0.0.1:{hook.port}/chat")
        route.send(message(event()))
        route.send(message(resolution(event()), opening=event()))
    drift, resolved = hook.events
    assert (drift["type"], drift["title"]) == ("failure", "Calibration drift: m, channel=web")
    assert "To do:" in drift["message"]
    assert resolved["type"] == "success"


PAGERS = {
    "pagerduty://integration@apikey": ("dedup_key", "event_action", "resolve"),
    "PagerDuty://integration@apikey?+transaction=x": ("dedup_key", "event_action", "resolve"),
    "ilert://il1api0123456789abcdef": ("alertKey", "eventType", "RESOLVE"),
    "squadcast://0123456789abcdef": ("event_id", "status", "resolve"),
    "splunk://route@apikey": ("entity_id", "message_type", "RECOVERY"),
    "victorops://route@apikey/risk": ("entity_id", "message_type", "RECOVERY"),
    "opsgenie://apikey?region=eu": ("alias", None, None),
    "jira://apikey": ("alias", None, None),
}
"""For each URL: the field that holds a page's key, and the field and value that close it."""


@pytest.fixture
def pager(monkeypatch):
    """A loopback server that gets whatever Apprise sends, in place of any service."""
    send = requests.Session.send

    def divert(session, request, **options):
        request.url = urlsplit(request.url)._replace(scheme="http", netloc=place).geturl()
        return send(session, request, **options | {"proxies": {}})

    with Webhook(reply=b'{"requestId": "not the id of an alert"}') as hook:
        place = f"127.0.0.1:{hook.port}"
        monkeypatch.setattr(requests.Session, "send", divert)
        yield hook


def open_pages(posts, key, action, closing):
    pages = set()
    for post in posts:
        if post.path.endswith("/close?identifierType=alias"):
            pages.remove(post.path.split("/")[-2])
        elif action and post.json[action] == closing:
            pages.remove(post.json[key])
        else:
            pages.add(post.json[key])
    return pages


@pytest.mark.parametrize("url", PAGERS)
def test_a_resolution_closes_its_own_page_after_a_restart_and_news_opens_none(site, pager, url):
    ours, other = event(), event(model="other")
    for told in (ours, other, event("promoted"), event("paused"), event("resumed")):
        receiver(site, apprise=url).send(message(told))
    assert open_pages(pager.posts, *PAGERS[url]) == {ours.id, other.id}
    receiver(site, apprise=url).send(message(resolution(ours), opening=ours))
    assert open_pages(pager.posts, *PAGERS[url]) == {other.id}


@pytest.mark.parametrize("url", PAGERS)
def test_a_test_page_is_opened_and_closed(site, cli, pager, url):
    site.configure({"alerts": [{"apprise": url}]})
    cli("alerts", "test")
    assert (len(pager.posts), open_pages(pager.posts, *PAGERS[url])) == (2, set())


def test_a_command_is_ended_where_there_are_no_process_groups(site, monkeypatch):
    monkeypatch.delattr("os.killpg")
    with pytest.raises(DeliveryError, match="not end"):
        receiver(site, command=["sleep", "60"], timeout="0.1s").send(message(event()))


def test_a_command_gets_the_event_as_data_in_the_configs_folder(site, monkeypatch):
    monkeypatch.setenv("CALWATCH_TOKEN", "not for the command")
    monkeypatch.setenv("CALWATCH_READ_TOKEN", "nor is this")
    script = (
        "import json, os, sys; json.dump([json.load(sys.stdin), {**os.environ}], open('o', 'w'))"
    )
    odd = event(segment=(("channel", "$(echo web); `x`\0"),))
    receiver(site, command=[sys.executable, "-c", script]).send(message(odd))
    body, environment = json.loads((site.folder / "o").read_text())
    assert body == odd.to_dict() | {"link": message(odd).link}
    assert "$(echo web); `x`" in environment["CALWATCH_TITLE"]
    assert not {"CALWATCH_TOKEN", "CALWATCH_READ_TOKEN"} & set(environment)


@pytest.mark.parametrize(
    ("command", "why"),
    [(["false"], "exit code 1"), (["./absent"], "could not start"), (["sleep", "60"], "not end")],
)
def test_a_command_that_fails_says_how(site, command, why):
    with pytest.raises(DeliveryError, match=why):
        receiver(site, command=command, timeout="1s").send(message(event()))


def test_alertmanager_holds_incidents_apart_and_is_reminded_after_a_restart(site):
    first, second = event(number=0), event(number=5)
    with Alertmanager(site.folder) as manager:
        config = site.configure({"alerts": [{"alertmanager": manager.url}]}).config
        (dispatcher,) = dispatchers(config)
        with site.store() as store:
            tell(store, config, first, second, event("promoted"), resolution(first))
            dispatcher.poll(store, 0)
            (alert,) = manager.active(alertname="CalwatchDrift")
            assert alert["labels"]["event"] == second.id
            assert alert["labels"]["segment"] == "channel=web"
            assert len(manager.active(kind="promoted")) == 1
            manager.kill()
            assert not manager.start().active()
            dispatcher.poll(store, 60)
            (again,) = manager.active()
            assert (again["labels"], again["startsAt"]) == (alert["labels"], alert["startsAt"])


def test_alerts_test_tries_each_route(site, cli):
    with Webhook() as good, Webhook(lambda post: 404) as bad:
        site.configure({"alerts": [{"webhook": good.url}, {"command": ["true"]}]})
        assert [route["ok"] for route in cli("alerts", "test", "--json")["routes"]] == [True, True]
        site.configure({"alerts": [{"webhook": bad.url}, {"webhook": good.url}]})
        assert "webhook-1: it answered 404" in cli("alerts", "test", code=2).stderr
    assert [told["cause"] for told in good.events] == ["test", "test"]


def test_run_once_delivers_and_what_fails_can_be_listed_and_dropped(site, cli):
    with Webhook() as good, Webhook(lambda post: 500) as bad:
        routes = [{"webhook": bad.url}, {"webhook": good.url}]
        site.configure({"alerts": routes}, repair="off").feed(*drifting())
        cycle = cli("run", "--once", "--json")
    assert "drift" in [told["kind"] for told in good.events]
    assert good.events == cycle["events"]
    assert cycle["alerts_waiting"] == len(cycle["events"])
    assert "it answered 500" in cli("alerts", "list").stdout
    cli("alerts", "drop", "webhook-2", code=2)
    cli("alerts", "drop", "webhook-1")
    assert cli("alerts", "list", "--json") == {"alerts": []}


def test_no_secret_reaches_a_log_an_error_or_the_store(site, cli, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("HOOK_PATH", "s3cret-from-env")
    with Webhook(lambda post: 500) as hook:
        routes = [
            {"webhook": hook.url + "/${HOOK_PATH}", "secret": "s3cret-key"},
            {"alertmanager": f"http://me:s3cret-password@127.0.0.1:{free_port()}"},
            {"apprise": f"json://127.0.0.1:{hook.port}/s3cret-inline"},
        ]
        site.configure({"alerts": routes})
        cli("pause")
        runs = [cli("run", "--once"), cli("alerts", "list"), cli("alerts", "test", code=2)]
    assert {post.path for post in hook.posts} == {"/hook/s3cret-from-env", "/s3cret-inline"}
    assert "s3cret" not in caplog.text + "".join(run.stdout + run.stderr for run in runs)
    assert b"s3cret" not in (site.folder / "calwatch.db").read_bytes()


@pytest.mark.parametrize(
    ("route", "why"),
    [
        ({"webhook": "${UNSET_HOOK}"}, "set UNSET_HOOK in the environment"),
        ({"webhook": "s3cret.example/hook"}, "webhook-1: its address is not a URL"),
        ({"apprise": "nonsense://s3cret"}, "apprise-1: Apprise does not understand"),
        ({"command": "./page.sh s3cret"}, "must list a program"),
        ({"command": ["true"], "secret": "s3cret"}, "signs a webhook"),
        ({"command": ["true"], "timeout": "0s"}, "timeout"),
    ],
)
def test_a_route_that_cannot_work_stops_the_start(site, cli, route, why):
    site.configure({"alerts": [route]})
    refusal = cli("run", "--once", code=2).stderr
    assert why in refusal
    assert "s3cret" not in refusal
