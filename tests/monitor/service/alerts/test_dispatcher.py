"""Delivery, as tables of times and receivers' answers. Nothing here sleeps."""

import threading
from contextlib import ExitStack, contextmanager

import pytest

from calwatch.errors import StoreError
from calwatch.service.alerts.dispatcher import LONGEST_WAIT, dispatchers, forward_stranded
from calwatch.service.alerts.rounds import deliver_once
from calwatch.store import outbox
from calwatch.store.leader import Leadership
from tests.daemons import event, resolution, tell
from tests.servers import Webhook


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


@contextmanager
def routed(site, *routes):
    other = {"other": {"maturity": "1d"}}
    config = site.configure({"alerts": list(routes), "models": other}).config
    with site.store() as store:
        yield store, config, *dispatchers(config)


def ids(posts):
    return [post.json["id"] for post in posts]


def waiting(store):
    with store.read() as connection:
        return outbox.waiting(connection)


def test_each_event_goes_out_once_and_in_order(any_site, hook):
    told = [event("drift"), event("promoted", 1), resolution(event("drift"))]
    with routed(any_site, {"webhook": hook.url}) as (store, config, dispatcher):
        tell(store, config, *told)
        tell(store, config, *told)
        dispatcher.poll(store, 0)
        dispatcher.poll(store, 1000)
        assert hook.events == [one.to_dict() for one in told]
        assert not waiting(store)


def test_the_first_retry_is_within_seconds_and_later_ones_back_off(site, hook):
    hook.answer, tried = lambda post: 503, []
    with routed(site, {"webhook": hook.url}) as (store, config, dispatcher):
        tell(store, config, event())
        for now in range(250):
            before = len(hook.posts)
            dispatcher.poll(store, now)
            tried += [now] * (len(hook.posts) - before)
        gaps = [b - a for a, b in zip(tried, tried[1:], strict=False)]  # noqa: RUF007
        assert gaps[0] <= 3
        assert gaps == sorted(gaps)
        assert LONGEST_WAIT <= gaps[-1] <= LONGEST_WAIT + 3
        assert set(ids(hook.posts)) == {event().id}
        assert waiting(store)[0].error == "it answered 503 Service Unavailable"


def test_after_an_outage_alerts_arrive_as_they_happened(site, hook):
    told = [event("promoted", n) for n in range(30)]
    hook.answer = lambda post: 500
    with routed(site, {"webhook": hook.url}) as (store, config, dispatcher):
        tell(store, config, *told)
        for now in range(0, 1000, 100):
            dispatcher.poll(store, now)
        assert len(hook.posts) <= 20, "a dead receiver is not offered its whole queue"
        hook.answer = lambda post: 200
        dispatcher.poll(store, 2000)
    assert ids(hook.accepted) == [one.id for one in told]


def test_undeliverable_events_hold_back_only_their_own_resolutions(site, hook):
    bad = [event("drift", n) for n in range(3)]
    good = [event("promoted", 5), event("drift", 6), resolution(event("drift", 6))]
    hook.answer = lambda post: 400 if post.json["id"] in {one.id for one in bad} else 200
    with routed(site, {"webhook": hook.url}) as (store, config, dispatcher):
        tell(store, config, *bad, resolution(bad[0]), *good)
        for now in range(0, 1000, 100):
            dispatcher.poll(store, now)
        assert ids(hook.accepted) == [one.id for one in good]
        tell(store, config, event("paused", 9))
        dispatcher.poll(store, 901)
        assert ids(hook.accepted)[-1] == event("paused", 9).id, "a new one does not wait its turn"
        hook.answer = lambda post: 200
        dispatcher.poll(store, 2000)
        assert ids(hook.accepted)[4:] == [one.id for one in (*bad, resolution(bad[0]))]


def test_routes_go_by_model_and_kind_and_a_resolution_follows_its_incident(site, hook):
    routes = (
        {"webhook": f"{hook.url}/drift", "kinds": ["drift"]},
        {"webhook": f"{hook.url}/other", "models": "other"},
    )
    with routed(site, *routes) as (store, config, *both):
        tell(store, config, event(), event("promoted"), resolution(event()))
        tell(store, config, event("promoted", model="other"))
        for dispatcher in both:
            dispatcher.poll(store, 0)
    assert [(post.path, post.json["model"], post.json["kind"]) for post in hook.posts] == [
        ("/hook/drift", "m", "drift"),
        ("/hook/drift", "m", "resolved"),
        ("/hook/other", "other", "promoted"),
    ]


def test_two_routes_to_one_address_deliver_what_either_wants_once(site, hook):
    routes = ({"webhook": hook.url, "kinds": ["drift"]}, {"webhook": hook.url, "models": "m"})
    told = [event(), event("promoted"), event(model="other")]
    with routed(site, *routes) as (store, config, dispatcher):
        tell(store, config, *told, event("promoted", model="other"))
        dispatcher.poll(store, 0)
    assert ids(hook.posts) == [one.id for one in told]


def test_a_resolution_reaches_a_route_that_no_longer_names_the_model(any_site, hook):
    opened = event(model="other")
    with routed(any_site, {"webhook": hook.url, "models": ["m", "other"]}) as (store, config, _):
        tell(store, config, opened)
    with routed(any_site, {"webhook": hook.url, "models": ["m"]}) as (store, config, dispatcher):
        tell(store, config, resolution(opened))
        dispatcher.poll(store, 0)
    assert [told["kind"] for told in hook.events] == ["drift", "resolved"]


def test_mending_an_address_does_not_strand_its_alerts(any_site, hook):
    with routed(any_site, {"webhook": f"{hook.url}/typo"}) as (store, config, _):
        tell(store, config, event(), event("promoted"))
    with routed(any_site, {"webhook": hook.url}) as (store, config, dispatcher):
        forward_stranded(store, config)
        dispatcher.poll(store, 0)
        assert not waiting(store)
    assert [(post.path, post.json["kind"]) for post in hook.posts] == [
        ("/hook", "drift"),
        ("/hook", "promoted"),
    ]


def test_a_store_that_cannot_be_written_does_not_page_again(site, hook, monkeypatch):
    def full(*arguments):
        raise StoreError("the disk is full")

    with routed(site, {"webhook": hook.url}) as (store, config, dispatcher):
        tell(store, config, event())
        with monkeypatch.context() as patch:
            patch.setattr(outbox, "remove", full)
            for now in (0, 100):
                with pytest.raises(StoreError):
                    dispatcher.poll(store, now)
        dispatcher.poll(store, 200)
        assert len(hook.posts) == 1
        assert not waiting(store)


def test_a_receiver_that_hangs_delays_no_other(site):
    arrived, overtaken = threading.Event(), []
    with ExitStack() as stack:
        slow = stack.enter_context(Webhook(lambda post: overtaken.append(arrived.wait(30)) or 500))
        quick = stack.enter_context(Webhook(lambda post: arrived.set() or 200))
        routes = ({"webhook": slow.url, "timeout": "40s"}, {"webhook": quick.url})
        store, config, *both = stack.enter_context(routed(site, *routes))
        tell(store, config, event())
        assert deliver_once(store, config, both) == 1
    assert overtaken == [True]


def test_a_single_cycle_leaves_delivery_to_a_daemon_that_leads(any_site, hook):
    with routed(any_site, {"webhook": hook.url}) as (store, config, dispatcher):
        tell(store, config, event())
        daemon = Leadership(store)
        assert daemon.claim()
        assert deliver_once(store, config, [dispatcher]) == 1
        daemon.release()
    assert not hook.posts
