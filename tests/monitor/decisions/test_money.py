import numpy as np
import pytest

import calwatch
from calwatch.decisions.money import effect
from calwatch.engine import money
from calwatch.engine.outcomes import Outcomes
from tests.sites import portfolio

SHIFTED = calwatch.Calibrator().shifted(0.5)


def from_rollups(predictions, labels, rule):
    judge = (
        calwatch.replay(predictions, labels, maturity="1d", money=rule, repair="off")
        .models[0]
        .judge
    )
    periods = judge.history.periods("due")
    return effect(judge.history, "", periods, periods[-1], calwatch.Calibrator(), SHIFTED)


@pytest.mark.parametrize("rule", [{"threshold": 0.2}, {"cost": 10}, {"cost": 10, "amount": 80}])
def test_rollups_come_close_to_the_rows(rule):
    predictions, labels = portfolio(days=10, per_day=10_000, shift=0.5, shift_from=0)
    score, amount = predictions.score.to_numpy(), predictions.amount.to_numpy()
    exact = money.effect(
        money.Rule(**rule),
        score,
        SHIFTED.predict_proba(score),
        Outcomes(score, None, labels.label.to_numpy(), amount=amount),
    )
    found = from_rollups(predictions, labels, rule)
    assert found["rows"] == exact.rows
    assert found["flipped"] == pytest.approx(exact.flipped, rel=0.03)
    assert abs(found["saving"] - exact.saving) < exact.error


@pytest.mark.parametrize("threshold", [0.03, 0.05, 0.1, 0.2])
def test_a_score_on_the_threshold_is_not_above_it(threshold):
    predictions, labels = portfolio(days=2)
    found = from_rollups(predictions.assign(score=threshold), labels, {"threshold": threshold})
    assert (found["acted_before"], found["started"]) == (0, 800)


def test_a_promotion_says_what_it_is_worth_and_the_region_follows_the_rule():
    rule = {"cost": 20, "amount": 100}
    replay = calwatch.replay(*portfolio(days=40, shift=0.8), maturity="1d", money=rule)
    promotion = next(event for event in replay.events if event.kind == "promoted")
    worth = promotion.details["money"]
    assert worth["started"] > 0 == worth["stopped"]
    assert worth["summary"] in promotion.summary
    assert np.allclose(replay.models[0].judge.policy.decision_region, (1 / 9, 1 / 3))


def test_without_a_rule_there_is_no_figure():
    assert from_rollups(*portfolio(days=2), None) is None


def test_rows_with_a_blank_amount_are_counted_as_unpriced():
    predictions, labels = portfolio(days=2)
    blank = predictions.index % 4 == 0
    predictions.loc[blank, "amount"] = np.nan
    found = from_rollups(predictions, labels, {"cost": 10})
    assert (found["unpriced"], found["rows"]) == (blank.sum(), (~blank).sum())
