"""Repairs from rows that are not yet due, and what young rows say of other repairs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import calwatch
from benchmarks.label_streams import START, Stream, chargebacks, stamps
from calwatch import calibrators
from calwatch.analysis.replaying import replay_config
from calwatch.core.times import DAY, instant
from calwatch.decisions.acts import Act
from calwatch.engine.logodds import expit, logit
from tests.sites import day

LATE = {"maturity": "30d", "unlabelled": "negative"}
CHANGE = 70


def fraud(seed=0, days=130, per_day=700, **change):
    change = {"mean_logit": -2.6, "mean_delay": 7.0, "delay": "gamma", "change_at": CHANGE} | change
    return chargebacks(seed, days, per_day, **change)


def when(events, *kinds):
    return [(event.time - instant(START)) // DAY for event in events if event.kind in kinds]


def moves(replay, predictions):
    """Each prediction's log-odds as served, less its raw ones."""
    served = replay.scored().astype({"id": int}).set_index("id").probability[predictions.id]
    return pd.Series(logit(served.to_numpy()) - logit(predictions.score), predictions.index)


def days_of(predictions):
    return (predictions.timestamp - START).dt.days


def spell(first, last, size, **shape):
    calm, hit = fraud(**shape), fraud(shift=size, change_at=first, **shape)
    inside = hit.made < last
    label = np.where(inside, hit.label, calm.label)
    return replace(hit, label=label, told=np.where(inside, hit.told, calm.told))


@pytest.mark.parametrize("shift", [0.6, -0.6])
def test_a_shift_is_repaired_weeks_before_its_rows_are_due_and_then_confirmed(shift):
    predictions, labels = fraud(shift=shift).frames(130)
    replay = calwatch.replay(predictions, labels, **LATE)
    (alarm,), (confirmed,) = when(replay.events, "drift"), when(replay.events, "confirmed")
    assert CHANGE < when(replay.events, "early_warning")[0] < alarm < CHANGE + 15
    assert CHANGE + 28 < confirmed < CHANGE + 40
    first = next(event for event in replay.events if event.kind == "promoted").to_dict()
    assert (first["basis"], "young rows" in first["summary"]) == ("young_rows", True)
    assert first["tested_on_labels"]["positives"] > 0
    assert moves(replay, predictions)[days_of(predictions) > 95].mean() == pytest.approx(
        shift, abs=0.13
    )
    assert replay.models[0].summary.state == "ok"


def test_a_repair_is_undone_when_the_attack_ends_and_its_due_rows_raise_no_second_alarm():
    predictions, labels = spell(CHANGE, 95, 0.8, days=170).frames(170)
    replay = calwatch.replay(predictions, labels, **LATE)
    assert len(when(replay.events, "drift")) == 1
    assert 95 < when(replay.events, "rolled_back")[0] < 115
    assert moves(replay, predictions)[days_of(predictions) > 115].abs().max() < 1e-9


def test_a_model_can_opt_out_and_young_rows_then_hold_a_repair_that_comes_too_late():
    replay = calwatch.replay(*fraud(shift=0.6).frames(130), **LATE, young_rows=False)
    assert (
        when(replay.events, "early_warning")[0]
        < CHANGE + 15
        < CHANGE + 30
        <= when(replay.events, "promoted")[0]
    )

    over = calwatch.replay(*spell(CHANGE, 85, 0.9).frames(130), **LATE, young_rows=False)
    assert "young_rows_disagree" in [event.cause for event in over.events]
    assert when(over.events, "promoted") == []


@pytest.mark.parametrize("factor", [0.6, 1.4])
def test_labels_that_change_speed_are_named_and_leave_the_probabilities_as_they_were(factor):
    stream = fraud(mean_delay=5.0)
    stream = replace(
        stream,
        told=stream.made + (stream.told - stream.made) * np.where(stream.made > CHANGE, factor, 1),
    )
    predictions, labels = stream.frames(130)
    replay = calwatch.replay(predictions, labels, **LATE)
    (told,) = (event for event in replay.events if event.cause == "label_delay_changed")
    assert (told.details["delay_ratio"] > 1) == (factor > 1)
    assert moves(replay, predictions)[days_of(predictions) > CHANGE + 20].abs().max() < 1e-9


def test_labels_that_stay_faster_are_no_thin_feed():
    stream = fraud(days=200, mean_delay=24.0, per_day=500)
    wait = (stream.told - stream.made) * np.where(stream.made > 120, 0.6, 1)
    frames = replace(stream, told=stream.made + wait).frames(200)
    events = calwatch.replay(*frames, maturity="90d", unlabelled="negative").events
    assert [e.cause for e in events if e.kind == "data_quality"] == ["label_delay_changed"]


FEEDS = {
    "dead": lambda stream: stream.failing(CHANGE, CHANGE + 12),
    "thinned": lambda stream: stream.failing(CHANGE, kept=0.6),
    "backlog": lambda stream: stream.backfilled(CHANGE, CHANGE + 4),
    "top 4% blocked": lambda stream: stream.blocked(0.04, start=CHANGE),
    "top 15% blocked": lambda stream: stream.blocked(0.15, start=CHANGE),
    "weekdays": Stream.on_weekdays,
    "weekly": lambda stream: stream.batched(7),
    "monthly": lambda stream: stream.batched(30),
}


@pytest.mark.parametrize("feed", FEEDS)
def test_the_feeds_habits_and_faults_repair_nothing(feed):
    events = calwatch.replay(*FEEDS[feed](fraud(1)).frames(130), **LATE).events
    assert when(events, "drift", "promoted") == []


@pytest.mark.parametrize("priced", [True, False])
def test_only_the_segment_that_changed_is_moved(priced):
    calm, hit = fraud(per_day=1200), fraud(per_day=1200, shift=0.9)
    app = np.arange(len(calm.made)) % 3 == 0
    stream = replace(
        calm, label=np.where(app, hit.label, calm.label), told=np.where(app, hit.told, calm.told)
    )
    predictions, labels = stream.frames(98)
    predictions["channel"] = np.array(["app", "web", "shop"])[predictions.index % 3]
    settings = {"repair_segments" if priced else "segments": ["channel"]}
    replay = calwatch.replay(predictions, labels, **LATE, **settings)
    assert [e.segment for e in replay.events if e.kind == "drift"] == [(("channel", "app"),)]
    moved = (
        moves(replay, predictions)[days_of(predictions) > 92].groupby(predictions.channel).mean()
    )
    assert dict(moved) == pytest.approx({"app": 0.9 * priced, "shop": 0, "web": 0}, abs=0.2)


def loans(months, per_month, truth, terms=(12,), seed=0):
    """Defaults are told when they happen, and good loans when their term ends."""
    random, size = np.random.default_rng(seed), months * per_month
    made, term = np.sort(random.uniform(0, months * 30.4, size)), random.choice(terms, size) * 30.4
    z = random.normal(-1.9, 0.7, size)
    label = random.random(size) < expit(z + truth(made / 30.4, term / 30.4))
    told = made + term * np.where(label, random.beta(2, 3, size), 0.99)
    predictions, labels = Stream(made, expit(z), label, told, random).frames(months * 30.4)
    return predictions.assign(
        ends=stamps(made + term), term=np.rint(term / 30.4).astype(int)
    ), labels


@pytest.mark.parametrize("maturity", ["12mo", {"column": "ends", "plus": "0d"}])
def test_a_loan_book_whose_rate_falls_is_repaired_within_the_term(maturity):
    predictions, labels = loans(44, 2500, lambda month, _: -0.45 * (month > 28))
    replay = calwatch.replay(predictions, labels, maturity=maturity, period="1mo")
    assert 28 < when(replay.events, "promoted")[0] / 30.4 < 37
    assert moves(replay, predictions)[-5000:].mean() == pytest.approx(-0.45, abs=0.15)


@pytest.mark.parametrize("segments", [[], ["term"]])
def test_short_loans_that_come_due_first_do_not_lower_the_long_ones(segments):
    predictions, labels = loans(54, 1200, lambda _, term: np.where(term < 40, -0.45, 0.4), (36, 60))
    maturity = {"column": "ends", "plus": "0d"}
    replay = calwatch.replay(
        predictions, labels, maturity=maturity, period="1mo", segments=segments
    )
    assert moves(replay, predictions)[predictions.term == 60].min() > -1e-9
    assert when(replay.events, "drift")


def test_the_cycle_decides_as_the_replay_does_and_a_young_repair_outlives_new_settings(any_site):
    predictions, labels = fraud(shift=0.8, per_day=400).frames(125)
    predictions["channel"] = np.array(["app", "web"])[predictions.index % 2]
    site = any_site.configure(**LATE).feed(predictions, labels)
    stepped = [event for now in (50, 74, 77, 80, 92) for event in site.cycle(now)]
    replayed = [e for e in replay_config(site.config).events if e.time <= instant(START) + 92 * DAY]
    assert [event.to_dict() for event in stepped] == [event.to_dict() for event in replayed]
    repaired = site.status()["calibrator"]
    assert site.configure(**LATE, segments=["channel"]).cycle(92) == []
    assert site.status()["calibrator"] == repaired
    assert when(site.cycle(125), "drift", "rolled_back") == []


def test_a_young_repair_waits_for_approval_like_any_other(site, cli):
    site.configure(**LATE, max_shift=0.2, publish="m.json").feed(
        *fraud(shift=0.8).frames(130)
    ).cycle(50)
    held = [event for event in site.cycle(95) if event.kind in ("awaiting_approval", "promoted")]
    assert {event.cause for event in held} == {"max_shift"}
    assert site.status()["state"] == "drift"
    cli("report", "--now", stamps(np.array([95.0]))[0].isoformat())
    fingerprint = site.status()["versions"][0]["challenger"]["fingerprint"]
    cli("calibrators", "approve", fingerprint, "--now", stamps(np.array([95.5]))[0].isoformat())
    assert calibrators.read(site.folder / "m.json").calibrator.fingerprint() == fingerprint
    assert when(site.cycle(125), "drift") == []
    assert site.status()["state"] == "ok"


def test_a_first_cycle_repairs_from_young_rows_too(site):
    events = site.configure(**LATE).feed(*fraud(shift=0.8).frames(90)).cycle(90)
    assert [event.kind for event in events] == ["drift", "promoted"]


@pytest.mark.parametrize("scale", [1e-3, 50.0])
def test_sampled_negatives_with_their_weights_are_repaired_alike(scale):
    stream = fraud(shift=0.7)
    predictions, labels = stream.frames(100)
    weights = predictions.assign(
        sample_weight=scale * np.where(stream.label, 1, 5)[: len(predictions)]
    )
    kept = weights[stream.label[: len(predictions)] | (predictions.index % 5 == 0)]
    replay = calwatch.replay(kept, labels, **LATE)
    (alarm,) = when(replay.events, "drift")
    assert CHANGE < alarm < CHANGE + 15
    assert moves(replay, kept)[days_of(kept) > 92].mean() == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize(("repair", "kind"), [("auto", "promoted"), ("off", "drift")])
def test_a_second_attack_is_met_as_the_first_was(repair, kind):
    calm, hit = (fraud(shift=shift, days=140, per_day=450) for shift in (0.0, 0.9))
    inside = (calm.made < 90) | (calm.made > 115)
    label, told = np.where(inside, hit.label, calm.label), np.where(inside, hit.told, calm.told)
    frames = replace(calm, label=label, told=told).frames(140)
    first, *_, last = when(calwatch.replay(*frames, **LATE, repair=repair).events, kind)
    assert CHANGE < first < 90 < 115 < last < 130


def test_a_young_repair_that_is_rolled_back_by_hand_leaves_the_drift_in_sight(site):
    site.configure(**LATE).feed(*fraud(shift=0.8, per_day=400).frames(110)).cycle(60)
    assert "promoted" in [event.kind for event in site.cycle(100)]
    with site.store() as store:
        Act(store, site.config, site.config.model("m"), instant(day(100.1)), "me").roll_back()
    site.cycle(105)
    assert site.status()["state"] == "drift"
