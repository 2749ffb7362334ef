from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calwatch
from calwatch.report import _monitored, to_html
from tests.documents import Document
from tests.sites import day, portfolio


@pytest.fixture(scope="module")
def replay():
    rows = portfolio(days=60, shift=0.8, shift_from=25)
    return calwatch.replay(*rows, maturity="10d", segments=["channel"], money={"cost": 10})


def test_history_is_drawn_under_the_calibrator_in_force_at_each_prediction(replay):
    (view,) = _monitored(replay)
    outcomes, rows = view.timeline.outcomes, replay.models[0].rows
    # Rows are in order of time, so those that have been judged come first.
    judged = int(outcomes.rows.sum())
    served, raw = rows.probability[:judged].sum(), rows.score[:judged].sum()
    assert served > 1.05 * raw
    assert outcomes.rows @ outcomes.probability == pytest.approx(served, rel=0.002)
    assert outcomes.positives.sum() == rows.outcome[:judged].sum()


def test_a_replay_marks_its_alarms_and_promotions(replay):
    marks = {line.get_label(): line.get_xdata() for line in replay.plot().axes[0].lines}
    for label, kind in (("alarm", "drift"), ("promotion", "promoted")):
        days = [event.time / 86_400e6 for event in replay.events if event.kind == kind]
        assert list(marks[label]) == days != []
    text = Document(to_html(replay)).text
    assert "would have raised 1 alarm" in text
    assert f"{replay.models[0].log_loss:.4f}" in text
    assert all(event.summary in text for event in replay.events)


def test_repairs_saved_money_and_the_wait_for_them_cost_some(replay):
    in_service, since_onset, *_ = _monitored(replay)[0].money.values()
    assert in_service.interval[0] > 0
    assert since_onset.interval[0] > 0


def test_a_history_with_nothing_due_is_not_called_healthy():
    text = Document(to_html(calwatch.replay(*portfolio(days=3), maturity="90d"))).text
    assert "Nothing to judge" in text


def test_the_command_reports_the_store(any_site, cli):
    site = any_site.configure(
        segments=["channel"], masterscale={"A": 0.1, "B": 1}, repair="approve"
    )
    assert "run --once" in cli("report", code=2).stderr
    site.feed(*portfolio(days=40, shift=0.8)).cycle(41)
    assert cli("report", "--now", day(41), "--json")["models"]["m"].startswith("Drift")
    document = Document(Path("calwatch-report.html").read_text())
    challenger = site.status()["versions"][0]["challenger"]
    assert f"calwatch calibrators approve {challenger['fingerprint'][:12]} -m m" in document.text
    assert "Jeffreys" in document.text
    assert "out of date" not in document.text
    assert {"The calibrator: in force and challenger", "Label coverage"} <= set(document.charts)

    cli("report", "--now", day(50), "-o", "late.html")
    assert "This may be out of date" in Path("late.html").read_text()
    site.configure(segments=["country"])
    assert "settings changed" in cli("report", code=2).stderr


def test_each_version_is_drawn_under_its_own_calibrator():
    predictions, labels = portfolio(days=50, shift=0.8, shift_from=5)
    new = predictions.timestamp >= pd.Timestamp(day(40))
    replay = calwatch.replay(
        predictions.assign(version=np.where(new, "b", "a")), labels, maturity="1d"
    )
    outcomes, rows = _monitored(replay)[0].timeline.outcomes, replay.models[0].rows
    assert outcomes.rows @ outcomes.probability == pytest.approx(rows.probability.sum(), rel=0.002)


def test_a_rebuilt_model_is_not_reported_as_new(site, cli):
    site.configure().feed(*portfolio(days=10)).cycle(12)
    cli("rebuild")
    assert "roll-ups were rebuilt after the last cycle" in cli("report", code=2).stderr
    site.cycle(12)
    assert cli("report", "--json")["models"]["m"].startswith("No drift")


@pytest.mark.parametrize(("delay", "drawn"), [("20min", False), ("3D", True)])
def test_delays_are_drawn_only_if_the_period_can_resolve_them(delay, drawn):
    predictions, labels = portfolio(days=40)
    labels["timestamp"] = predictions.timestamp + pd.Timedelta(delay)
    (view,) = _monitored(calwatch.replay(predictions, labels, maturity="5d"))
    assert view.feed["delay_curve"]
    assert len(view.labels()) == 1 + drawn


def test_the_headline_counts_a_rollback_as_a_change(replay):
    (view,) = _monitored(replay)
    kinds = ("drift", "promoted", "rolled_back")
    events = [replace(view.events[0], kind=kind) for kind in kinds]
    assert "changed the calibrator 2 times" in replace(view, events=events).headline
