"""The review's contract: only the past, the same after a restart, and the predictions' checks."""

import json
from dataclasses import replace

import numpy as np
import pytest

import calwatch
from benchmarks.label_streams import START, chargebacks, stamps
from calwatch.core.times import DAY, instant
from calwatch.decisions.labels import Feed, describe, review
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import expit, logit
from calwatch.store.registry import Entry
from tests.sites import portfolio

FIRST = instant(START) // DAY
LATE = {"maturity": "24d", "unlabelled": "negative"}


def stream(days=100, **settings):
    return chargebacks(2, days, 250, **{"mean_logit": -1.2, "mean_delay": 6.0} | settings)


def history_of(predictions, labels=None, **settings):
    return calwatch.replay(predictions, labels, repair="off", **settings).models[0].judge.history


def walk(history, days, feed=None, entries=(), between=lambda feed: feed, **options):
    """Each day's review."""
    reviews, feed = [], feed or Feed()
    for day in days:
        latest = max(history.periods("scores", last=FIRST + day), default=None)
        reviews.append(review(between(feed), history, "", FIRST + day, entries, latest, **options))
        feed = reviews[-1].feed
    return reviews


def causes(reviews):
    return [f.cause if f.kind == "data_quality" else f.kind for r in reviews for f in r.findings]


def restarted(feed):
    return Feed.from_dict(json.loads(json.dumps(feed.to_dict(), allow_nan=False)))


@pytest.fixture(scope="module")
def eventful():
    return stream(shift=0.7, change_at=70).failing(35, 42).blocked(0.03, start=72)


@pytest.fixture(scope="module")
def healthy():
    return history_of(*stream().frames(100), **LATE)


def test_a_restart_between_any_two_periods_changes_nothing(eventful):
    history = history_of(*eventful.frames(105), **LATE)
    straight, broken = walk(history, range(105)), walk(history, range(105), between=restarted)
    assert {"label_feed_quiet", "early_warning", "outcomes_vanish"} <= set(causes(straight))
    assert [(r.ready, r.findings) for r in broken] == [(r.ready, r.findings) for r in straight]
    assert broken[-1].feed.to_dict() == straight[-1].feed.to_dict()
    assert len(json.dumps(straight[-1].feed.to_dict())) < 40_000


@pytest.mark.parametrize("day", [38, 78])
def test_the_future_changes_nothing(eventful, day):
    whole, cut = (history_of(*eventful.frames(until), **LATE) for until in (np.inf, day))
    feeds = [walk(history, range(day))[-1].feed for history in (whole, cut)]
    assert feeds[0].to_dict() == feeds[1].to_dict()
    period = FIRST + day - 1
    assert describe(feeds[0], whole, "", period, Calibrator()) == describe(
        feeds[1], cut, "", period, Calibrator()
    )


def test_a_healthy_period_is_ready_at_its_own_end(healthy):
    days = range(35, 100)
    assert [r.ready for r in walk(healthy, range(100))[35:]] == [FIRST + day for day in days]


def test_periods_may_come_again_after_a_wrong_clock(healthy):
    ahead = walk(healthy, [*range(130), 5000])
    assert causes(ahead) == ["label_feed_quiet"]
    again = walk(healthy, range(90, 100), ahead[-1].feed)
    assert causes(again) == ["resolved"]
    assert again[-1].feed.to_dict() == walk(healthy, range(100))[-1].feed.to_dict()


def test_a_person_can_accept_a_thinner_feed():
    history = history_of(*stream().failing(40, kept=0.5).frames(100), **LATE)
    held = walk(history, range(55))[-1].feed
    assert held.holds_repairs
    after = walk(history, range(55, 100), restarted(held.accepted()))
    assert causes(after)[0] == "resolved"
    assert "label_feed_thin" not in causes(after)
    assert after[-1].ready == FIRST + 99
    assert not after[-1].feed.distrusts(FIRST + 99)


def delivered(rows, days, arrival):
    """Reviews by a daemon that gets each label at `arrival`, under its true timestamp."""
    reviews, seen, history = [], None, None
    for day in days:
        here = arrival < day + 1
        stale = np.count_nonzero(~here & (rows.told < day + 1))
        if history is None or stale < seen or (stale and not seen):
            later = arrival > np.maximum(rows.told, day + 1)
            history = history_of(
                *replace(rows, told=np.where(later, np.inf, rows.told)).frames(), **LATE
            )
        seen = stale
        reviews += walk(history, [day], reviews[-1].feed if reviews else None)
    return reviews


def test_labels_held_up_but_sent_with_their_true_times_spoil_nothing():
    rows = stream(days=70, shift=-0.7, change_at=42)
    reviews = delivered(rows, range(70), rows.backfilled(40, 55).told)
    assert causes(reviews)[:2] == ["label_feed_quiet", "resolved"]
    assert "label_feed_thin" not in causes(reviews)
    assert reviews[54].ready < FIRST + 42
    assert reviews[56].ready == FIRST + 56
    assert not any(map(reviews[-1].feed.distrusts, range(FIRST, FIRST + 100)))


def test_labels_sent_again_after_the_feed_is_back_restore_trust():
    rows = stream(days=70)
    reviews = delivered(rows, range(70), rows.backfilled(40, 48, on=60).told)
    assert causes(reviews) == ["label_feed_quiet", "resolved"]
    assert reviews[58].feed.distrusts(FIRST + 66)
    assert not reviews[62].feed.distrusts(FIRST + 66)


def test_a_weekly_file_of_daily_labels_is_a_rhythm():
    rows = stream(days=60)
    reviews = delivered(rows, range(60), np.ceil(rows.told / 7) * 7 + 0.5)
    assert causes(reviews) == []
    assert reviews[-1].ready >= FIRST + 54


def test_the_daemon_tells_what_a_replay_does(site):
    predictions, labels = stream(shift=0.7, change_at=60).failing(35, 42).frames(75)
    site.configure(**LATE).feed(predictions, labels)
    stepped = [event for day in (30, 38, 50, 63, 75) for event in site.cycle(day + 0.01)]
    replayed = calwatch.replay(predictions, labels, **LATE).events
    assert [e.kind for e in replayed] == ["data_quality", "resolved", "early_warning"]
    assert [(e.time, e.summary) for e in stepped] == [(e.time, e.summary) for e in replayed]


def test_predictions_that_stop_are_news_only_when_it_happens():
    predictions, labels = portfolio(days=50, per_day=20)
    pause = predictions.timestamp.between(*stamps(np.array([30.0, 40.0])))
    history = history_of(predictions[~pause], labels, maturity="1d")
    assert causes(walk(history, range(50))) == []
    assert causes(walk(history, range(50), live=True)) == ["predictions_stopped", "resolved"]
    weekdays = predictions[~pause & (predictions.timestamp.dt.day_of_week < 5)]
    assert causes(walk(history_of(weekdays, labels, maturity="1d"), range(50), live=True)) == []


@pytest.mark.parametrize(
    ("picked_up", "decimals", "expected"),
    [
        (10.0, 12, []),
        (11.4, 12, []),
        (10.5, 2, []),
        (15.0, 12, ["served_mismatch", "resolved"]),
        (99.0, 2, ["served_mismatch"]),
    ],
)
def test_served_probabilities_may_be_rounded_and_a_little_late(picked_up, decimals, expected):
    rows = chargebacks(0, 20, 400, mean_logit=-3.5)
    predictions, _ = rows.frames()
    served = expit(logit(rows.score) + 0.4 * (rows.made >= picked_up)).round(decimals)
    entries = [
        Entry("m", "", 0, Calibrator(), "start"),
        Entry(
            "m",
            "",
            (FIRST + 10) * DAY + DAY // 2 * (picked_up > 10),
            Calibrator().shifted(0.4),
            "shift",
        ),
    ]
    history = history_of(predictions.assign(served=served), maturity="90d")
    reviews = walk(history, range(20), entries=entries)
    assert causes(reviews) == expected
    for opened in [f for r in reviews for f in r.findings][:1]:
        assert opened.details["gap"] == pytest.approx(-0.4, abs=0.1)
    assert not any(r.feed.holds_repairs for r in reviews)


def test_a_server_that_ignores_the_segments_is_found():
    predictions, labels = portfolio(days=5)
    calibrator = Calibrator().with_offsets({"channel": {"web": 0.3}})
    right = expit(logit(predictions.score) + 0.3 * (predictions.channel == "web"))
    for served, expected in ((right, []), (predictions.score, ["served_mismatch"])):
        replay = calwatch.replay(
            predictions.assign(served=served),
            labels,
            maturity="30d",
            calibrator=calibrator,
            repair_segments=["channel"],
        )
        assert [event.cause for event in replay.events] == expected


def test_an_id_used_as_a_segment_is_told_once():
    predictions, labels = portfolio(days=5, per_day=200)
    replay = calwatch.replay(
        predictions.assign(customer=predictions.id), labels, maturity="9d", segments=["customer"]
    )
    (event,) = replay.events
    assert (event.cause, event.details["column"]) == ("too_many_segment_values", "customer")


def test_a_segment_spelt_in_two_ways_is_told_once():
    predictions, labels = portfolio(days=5, per_day=200)
    predictions.loc[::7, "channel"] = predictions.channel.str.upper()
    (event,) = calwatch.replay(predictions, labels, maturity="9d", segments=["channel"]).events
    assert (event.cause, event.details["column"]) == ("segment_spelt_two_ways", "channel")


def described(history, days):
    feed = walk(history, range(days))[-1].feed
    return json.loads(json.dumps(describe(feed, history, "", FIRST + days - 1, Calibrator())))


def test_delays_are_described(healthy):
    found = described(healthy, 100)
    assert found["lag_seconds"] / 86_400 == pytest.approx(6 * np.log(2), abs=0.4)
    assert found["late_share"] == pytest.approx(np.exp(-4), abs=0.008)
    for point in found["delay_curve"]:
        truth = (1 - np.exp(-point["age_seconds"] / 86_400 / 6)) / (1 - np.exp(-4))
        assert point["share"] == pytest.approx(truth, abs=0.03)
    assert not found["score_shift"]["shifted"]


def test_coverage_is_described_by_bucket():
    rows = stream(days=30, mean_delay=0.1).with_negatives(0.5).blocked(0.25)
    found = described(history_of(*rows.frames(), maturity="2d"), 30)
    assert found["coverage"] == pytest.approx(0.75, abs=0.03)
    shares = [bucket["coverage"] for bucket in found["coverage_by_bucket"]]
    assert (shares[:7], shares[8:]) == ([1.0] * 7, [0.0] * 2)


def test_scores_imply_a_base_rate_before_any_label():
    random = np.random.default_rng(0)
    rows = chargebacks(0, 40, 1000)
    positive = random.random(len(rows.made)) < np.where(rows.made < 15, 0.1, 0.2)
    score = expit(logit(0.1) + 2.0 * random.normal(2.0 * positive) - 2.0)
    replay = calwatch.replay(replace(rows, score=score).frames()[0], maturity="90d")
    found = described(replay.models[0].judge.history, 40)
    shift = found.pop("score_shift")
    assert set(found.values()) == {None}
    assert shift["reference_base_rate"] == pytest.approx(0.1, abs=0.01)
    assert shift["implied_base_rate"] == pytest.approx(0.2, abs=0.02)
    assert shift["shifted"]
    assert replay.events == []
