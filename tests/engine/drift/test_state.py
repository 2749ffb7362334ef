import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calwatch.decisions.wording import drift as words
from calwatch.engine import drift
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift import storage
from calwatch.engine.drift.window import MEMORY
from calwatch.engine.outcomes import Column, Outcomes
from tests.engine.drift.simulation import EMPTY, Monitor, daily, history, step


def eventful(z, app, t):
    return z + 0.6 * (8 <= t < 20) + 0.9 * app * (t >= 14) - 0.4 * (z + 2.2) * (t >= 28)


@pytest.mark.parametrize("promotes", [True, False])
def test_a_restart_after_every_period_changes_nothing(promotes):
    policy = daily(repair_segments=("channel",), decision_region=(0.05, 0.2))
    periods = history(eventful, 36)
    steady, restarted = (Monitor(policy, promotes, r).run(periods) for r in (False, True))
    assert len(steady.proposals) >= 3
    assert restarted.findings == steady.findings
    assert restarted.proposals == steady.proposals
    assert storage.dump(restarted.watch) == storage.dump(steady.watch)


def test_a_state_from_a_later_release_is_refused():
    with pytest.raises(ValueError, match="schema 3"):
        storage.load(storage.dump(drift.DriftState.start(Calibrator())) | {"schema": 3})


def test_a_waiting_proposal_keeps_its_fingerprint_and_its_one_incident():
    monitor = Monitor(daily(), promotes=False).run(history(step(0.6, 10), 90))
    assert monitor.kinds == ["drift"]
    assert len(monitor.proposals) == 1
    assert monitor.watch.proposal == monitor.proposals[0][1]


def test_a_waiting_proposal_is_replaced_when_the_world_moves_on():
    periods = history(lambda z, app, t: z + 0.5 * (t >= 10) + 0.6 * (t >= 40), 60)
    monitor = Monitor(daily(), promotes=False).run(periods)
    assert monitor.kinds == ["drift"]
    assert monitor.watch.proposal.calibrator.curve(np.array([-3.0])) == pytest.approx(-1.9, abs=0.1)


def test_a_waiting_proposal_is_withdrawn_when_the_fault_goes_away():
    monitor = Monitor(daily(), promotes=False).run(history(step(0.6, 10, 30), 45))
    assert monitor.kinds == ["drift", "resolved"]
    assert monitor.proposals
    assert monitor.watch.proposal is None


def test_a_persons_choice_is_never_rolled_back():
    monitor = Monitor(daily()).run(history(step(0.0, 0), 10))
    monitor.watch = monitor.watch.adopted(Calibrator().shifted(0.7), 9)
    monitor.promotes = False
    monitor.run(history(step(0.0, 0), 15, seed=1))
    assert monitor.kinds == ["drift"]
    assert monitor.watch.calibrator == Calibrator().shifted(0.7)


def test_neither_the_state_nor_the_look_back_grows_with_history():
    periods = history(step(0.6, 5), 2 * MEMORY + 20, rows=1000)
    watch, sizes, reach = drift.DriftState.start(Calibrator()), [], 0
    for now in range(len(periods)):
        asked = []
        watch = drift.decide(watch, now, lambda p: asked.append(p) or periods[p], daily()).state  # noqa: B023
        watch = watch.repaired(watch.baseline, now) if watch.proposal else watch
        reach = max(reach, now - min(asked))
        if now in (MEMORY, len(periods) - 1):
            sizes.append(len(json.dumps(storage.dump(watch))))
    assert reach == MEMORY - 1
    assert sizes[1] < 1.1 * sizes[0]


def test_periods_may_skip_and_earlier_ones_may_be_withdrawn():
    periods = [s for sums in history(step(0.6, 10), 20) for s in (sums, EMPTY, EMPTY)]
    monitor = Monitor(daily()).run(periods)
    assert monitor.only("drift")[0].onset == 30
    monitor.periods[30:54] = [EMPTY] * 24
    assert monitor.run(history(step(0.6, 0), 3)).move([-3.0]) == pytest.approx(0.6, abs=0.1)


@st.composite
def odd_periods(draw):
    """Runs of periods with one row or millions, one class, scores at the ends, changing values."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    periods = []
    for _ in range(draw(st.integers(1, 4))):
        logit = np.array(
            draw(
                st.lists(
                    st.sampled_from([-16.1, -5, -2, -1.99, 0, 3, 16.1]), min_size=1, max_size=6
                )
            ),
            dtype=float,
        )
        rows = np.full(len(logit), draw(st.sampled_from([1, 30, 5_000_000])))
        rates = random.choice([0.0, 0.02, 0.3, 0.5, 1.0], len(logit))
        values, codes = np.unique(random.choice(["", "NA", "x"], len(logit)), return_inverse=True)
        columns = {name: Column(tuple(values.tolist()), codes) for name in ("channel", "country")}
        for _ in range(draw(st.integers(1, 8))):
            periods.append(Outcomes(logit, 1.0 * rows, 1.0 * random.binomial(rows, rates), columns))
    return periods


@settings(max_examples=25)
@given(odd_periods(), st.sampled_from([0.0, 0.1]), st.sampled_from([1.0, 365.25, 8766.0]))
def test_odd_periods_give_finite_findings_and_a_monotone_calibrator(periods, tolerance, per_year):
    policy = drift.Policy(
        per_year,
        tolerance,
        segments=(("channel", "country"),),
        repair_segments=("channel",),
        decision_region=(0.0, 0.1),
        limits=drift.FixedLimits(0.3, 0.3, 50),
    )
    monitor = Monitor(policy).run(periods)
    records = [each.details for _, each in monitor.findings]
    records += [words.case(proposal) for _, proposal in monitor.proposals]
    waiting = Monitor(policy, promotes=False).run(periods).watch
    records += [
        words.finding(each).details
        for each in drift.update(waiting, periods.__getitem__, policy).findings
    ]
    json.dumps([storage.dump(monitor.watch), records], allow_nan=False)
    assert (np.diff(monitor.watch.calibrator.predict_proba(np.linspace(0, 1, 101))) >= 0).all()


@pytest.mark.parametrize("before", [daily(), daily(repair=False, repair_segments=("channel",))])
def test_an_open_incident_is_repaired_once_the_user_allows_it(before):
    periods = history(lambda z, app, t: z + 0.8 * app * (t >= 5), 25)
    monitor = Monitor(before).run(periods[:15])
    monitor.policy = daily(repair_segments=("channel",))
    monitor.run(periods[15:])
    assert monitor.only("drift")[0].incident == monitor.only("resolved")[0].incident
    assert monitor.move([-3.0], channel="app") == pytest.approx(0.8, abs=0.1)


def test_an_incident_ends_when_its_column_is_no_longer_watched():
    periods = history(lambda z, app, t: z + 0.8 * app * (t >= 15), 21)
    monitor = Monitor(daily(repair=False)).run(periods[:20])
    monitor.policy = daily(repair=False, segments=(("country",),))
    assert "no longer watched" in monitor.run(periods[20:]).only("resolved")[0].summary


@pytest.mark.parametrize(
    ("size", "now"),
    [
        (lambda t: 0.7 * (t >= 20), 0.7),
        (lambda t: t / 60, 1.0),
        (lambda t: 0.6 * (t >= 15) + 1.0 * (t >= 40), 1.6),
    ],
)
def test_an_update_proposes_and_reports_what_is_wrong_now(size, now):
    monitor = Monitor(daily(), promotes=False).run(history(lambda z, app, t: z + size(t), 60))
    decision = drift.update(monitor.watch, monitor.periods.__getitem__, monitor.policy)
    (restated,), (opened, _) = map(words.finding, decision.findings), monitor.only("drift")
    assert (restated.incident, restated.onset) == (opened.incident, opened.onset)
    assert restated.details["size"] == pytest.approx(now, abs=0.1)
    proposal = decision.state.proposal
    assert proposal.calibrator.curve(np.array([-3.0])) + 3.0 == pytest.approx(now, abs=0.06)
    assert proposal.challenger.last_period == 59
    assert drift.update(decision.state, monitor.periods.__getitem__, monitor.policy) == decision


def test_an_update_with_nothing_open_changes_nothing():
    for monitor in (Monitor(daily()), Monitor(daily()).run(history(step(0.0, 0), 5))):
        decision = drift.update(monitor.watch, monitor.periods.__getitem__, monitor.policy)
        assert decision == drift.Decision(monitor.watch)
