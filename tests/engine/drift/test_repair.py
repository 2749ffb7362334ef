import numpy as np
import pytest

from calwatch.decisions.wording import drift as words
from calwatch.engine import drift
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.calibrator.steps import Beta, Stairs
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.selection import NoFit, select
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.drift.trial import HoldOut, TrialRecord
from calwatch.engine.logodds import expit, logit
from tests.engine.drift.simulation import Monitor, daily, history, period, step, weekly

GRID = np.linspace(-5.0, -1.0, 9)


def challenger(truth, rows=200_000, policy=None, **shape):
    sums = period(np.random.default_rng(0), rows, truth, **shape)
    now = DuePeriod(0, lambda _: sums, lambda _: sums, (0,), Shocks(), policy or daily())
    window = now.pooled([0], now.policy.repair_segments)
    return select(window, now.policy, now.shocks, Calibrator(), Calibrator()), sums


@pytest.mark.parametrize(
    ("method", "truth"),
    [
        ("no_change", lambda z, app: z),
        ("prior_shift", lambda z, app: z - 0.5),
        ("temperature", lambda z, app: 0.7 * z),
        ("platt", lambda z, app: 0.7 * z - 1.2),
        ("isotonic", lambda z, app: z + 0.45 * np.sin(2.0 * z)),
    ],
)
def test_the_method_chosen_is_as_rich_as_the_truth_needs(method, truth):
    found, _ = challenger(truth, rows=1_000_000)
    assert found.method == method
    busy = GRID[1:]
    assert found.calibrator.curve(busy) == pytest.approx(truth(busy, 0), abs=0.12)


def test_few_rows_support_no_isotonic_curve_and_the_record_says_so():
    found, _ = challenger(lambda z, app: z + 1.0 + 0.45 * np.sin(2.0 * z), rows=800)
    assert found.method == "prior_shift"
    assert found.passed_over["isotonic"].reason == "few_rows"
    assert found.passed_over["platt"].reason == "gains_little"


def test_platt_scaling_agrees_with_scikit_learn_on_the_rows():
    from sklearn.linear_model import LogisticRegression

    found, sums = challenger(lambda z, app: 0.7 * z - 1.2)
    reference = LogisticRegression(C=np.inf, tol=1e-10).fit(
        np.tile(sums.logit, 2)[:, None],
        np.repeat([1, 0], len(sums)),
        np.concatenate([sums.positives, sums.rows - sums.positives]),
    )
    expected = reference.decision_function(GRID[:, None])
    assert found.calibrator.curve(GRID) == pytest.approx(expected, abs=1e-3)


def test_a_correction_grows_no_further_beyond_the_scores_seen():
    found, sums = challenger(lambda z, app: 0.6 * z - 1.0, scores=(-5.0, -2.0))
    z = np.array([sums.logit.max(), 0.0, 6.0])
    assert np.ptp(found.calibrator.curve(z) - z) < 1e-9


@pytest.mark.parametrize("truth", [lambda z, app: z - 50.0, lambda z, app: 1e3 * (z + 2.1)])
def test_separated_outcomes_give_no_fit(truth):
    assert challenger(truth)[0] == NoFit()


def test_a_score_that_has_stopped_ranking_is_not_flattened():
    monitor = Monitor(daily()).run(history(lambda z, app, t: z if t < 10 else 0 * z - 2.0, 40))
    assert monitor.kinds == ["drift"]
    assert np.ptp(monitor.move(GRID)) < 1e-9
    assert "flat" in words.case(monitor.proposals[0][1])["passed_over"]["platt"]


def test_outcomes_that_stop_are_reported_and_not_repaired():
    monitor = Monitor(daily()).run(history(step(-50.0, 10), 30))
    assert monitor.only("rejected")[0].cause == "no_fit"
    assert monitor.proposals == []


def test_a_bump_in_the_decision_region_is_repaired_there_alone():
    low, high = logit([0.05, 0.15])
    periods = history(lambda z, app, t: z + 0.5 * (t >= 10) * (z > low) * (z < high), 25, 20_000)
    monitor = Monitor(daily(decision_region=(0.05, 0.15))).run(periods)
    assert monitor.only("drift")[0].cause == "decision_region"
    assert monitor.move([-4.5, -2.5, -0.5]) == pytest.approx([0.0, 0.5, 0.0], abs=0.1)
    assert (np.diff(monitor.watch.calibrator.predict_proba(np.linspace(0, 1, 2001))) > 0).all()


def test_only_the_columns_in_repair_segments_change_a_probability():
    periods = history(lambda z, app, t: z + 0.8 * app * (t >= 10), 30)
    monitor = Monitor(daily(repair_segments=("channel",))).run(periods)
    assert list(monitor.watch.calibrator.offsets) == ["channel"]
    assert monitor.move([-3.0], channel="app") == pytest.approx(0.8, abs=0.12)
    assert monitor.move([-3.0], channel="new") == pytest.approx(0.0, abs=0.06)


def test_small_segments_borrow_from_the_whole():
    found, _ = challenger(lambda z, app: z + 0.5, 5000, daily(repair_segments=("country",)))
    assert (found.method, found.calibrator.offsets) == ("prior_shift", {})


def test_a_proposal_records_the_rows_it_was_fitted_on_and_the_later_ones_it_won_on():
    when, proposal = Monitor(daily()).run(history(step(0.6, 10), 14)).proposals[0]
    details = words.case(proposal)
    assert details["fitted_on"]["first_period"] == 10
    assert details["tested_on"] == {"first_period": 11, "last_period": when, "rows": 4000}
    assert details["gain"] == pytest.approx(details["log_loss_before"] - details["log_loss_after"])
    assert details["gain"] > 0.0
    assert proposal.shift == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize(("region", "wins"), [(None, True), ((0.01, 0.04), False)])
def test_a_gain_overall_does_not_excuse_a_loss_in_the_decision_region(region, wins):
    sums = period(np.random.default_rng(0), 50_000, lambda z, app: z + 0.6 * (z > -3.0))
    now = DuePeriod(
        0, lambda _: sums, lambda _: sums, (0,), Shocks(), daily(decision_region=region)
    )
    score = HoldOut(now, sums, Calibrator(), Calibrator()).add(
        TrialRecord(), Calibrator().shifted(0.5)
    )
    assert score.gain > 1.0
    assert score.beats(1.0) is wins


def test_a_repair_is_rolled_back_when_its_cause_goes_away():
    monitor = Monitor(daily()).run(history(step(0.6, 10, 30), 50))
    assert 30 <= monitor.only("rolled_back")[1] <= 32
    assert monitor.watch.calibrator == Calibrator()
    assert monitor.watch.incidents == ()


def twice(z, app, t):
    return z + 0.7 * (20 <= t < 30 or 50 <= t < 60)


def test_a_spell_that_comes_back_gets_its_repair_back_in_its_first_week():
    monitor = Monitor(weekly(), restarts=True).run(history(twice, 52))
    assert monitor.only("rolled_back")[1] == 30
    (first, _), *_, (_, last), (again, proposal) = [monitor.proposals[0], *monitor.proposals]
    assert (first, again) == (21, 50)
    assert proposal.calibrator == last.calibrator
    assert words.case(proposal)["method"] == "earlier_calibrator"


def test_a_persons_choice_forgets_the_former_repairs():
    periods = history(twice, 52)
    monitor = Monitor(weekly()).run(periods[:40])
    monitor.watch = monitor.watch.adopted(Calibrator(), 39)
    assert monitor.run(periods[40:]).proposals[-1][0] == 51


def test_another_fault_is_not_taken_for_the_return_of_a_former_one():
    periods = history(lambda z, app, t: z + 0.5 * (20 <= t < 30) + 1.5 * (t == 50), 55)
    assert Monitor(weekly()).run(periods).proposals[-1][0] < 30


def test_under_shocks_a_repair_that_has_only_cost_is_undone():
    shock = np.random.default_rng(2).normal(0.0, 0.5, 200)
    monitor = Monitor(daily(), promotes=False)
    for sums in history(lambda z, app, t: z + shock[t] + 1.0 * (t >= 60), 120):
        if not monitor.run([sums]).watch.proposal:
            continue
        monitor.watch = monitor.watch.repaired(monitor.watch.baseline, len(monitor.periods) - 1)
        break
    monitor.run(history(step(-0.3, 0), 2))
    assert monitor.only("rolled_back")[0].cause == "repairs_did_harm"
    assert monitor.watch.calibrator == Calibrator()


def test_a_trickle_of_odd_rows_in_a_lull_is_not_repaired():
    periods = history(step(0.0, 0), 30) + history(step(3.0, 0), 10, rows=15)
    monitor = Monitor(daily()).run(periods)
    assert "drift" in monitor.kinds
    assert monitor.proposals == []


def test_seasons_are_followed_closely_with_few_changes():
    def season(t):
        return 0.4 * np.sin(2 * np.pi * t / 52)

    monitor, errors = Monitor(weekly()), []
    for t, sums in enumerate(history(lambda z, app, t: z + season(t), 130, rows=2000)):
        errors.append(monitor.move([-3.0])[0] - season(t))
        monitor.run([sums])
    assert np.sqrt(np.mean(np.square(errors[52:]))) < 0.11
    assert len(monitor.proposals) <= 25


@pytest.mark.parametrize(
    "first", [Beta(0.8, 1.1, -0.3), Stairs([-4, -3, -2], [-4.4, -3.4, -2.5, -1.4])]
)
def test_a_repair_builds_on_the_users_own_calibrator(first):
    monitor = Monitor(daily(), watch=drift.DriftState.start(Calibrator((first,))))
    monitor.run(history(lambda z, app, t: first(z) + 0.6 * (t >= 10), 25))
    repaired = monitor.watch.calibrator.predict_proba(expit(GRID + 0.1))
    assert logit(repaired) == pytest.approx(first(GRID + 0.1) + 0.6, abs=0.1)
