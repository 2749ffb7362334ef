import numpy as np
import pytest

import calwatch
from calwatch.engine.logodds import expit, logit
from tests.scored import scored

RULE = {"cost": 10, "amount": 100}


def test_the_cost_is_what_the_true_probabilities_would_have_saved():
    table = scored(100_000, lambda table: 0.7)
    truth = expit(logit(table.score) + 0.7)
    losses = [np.where(p > 0.1, 10, 100 * table.label).sum() for p in (table.score, truth)]
    result = calwatch.check(table, segments="channel", money=RULE)
    assert list(result.money) == ["Recalibrating"]
    assert result.money["Recalibrating"].saving == pytest.approx(losses[0] - losses[1], rel=0.1)
    assert result.settings.decision_region == pytest.approx((1 / 19, 2 / 11))


def test_a_calibrated_model_costs_nothing():
    assert calwatch.check(scored(20_000), money=RULE).money["Recalibrating"].flipped == 0


def test_errors_that_cancel_still_cost():
    table = scored(60_000, lambda table: np.where(table.channel == "web", 0.6, -0.9))
    money = calwatch.check(table, segments=["country", "channel"], money=RULE).money
    assert money["Recalibrating by channel"].interval[0] > money["Recalibrating"].interval[1]


def test_the_order_of_rows_changes_nothing():
    table = scored(5000, lambda table: 0.7)
    table = table.assign(score=table.score.round(2), amount=np.arange(5000) % 300)
    one, other = (calwatch.check(t, money={"cost": 10}).money for t in (table, table[::-1]))
    assert one["Recalibrating"].to_dict() == pytest.approx(other["Recalibrating"].to_dict())


def test_the_commands_give_money_and_grades(cli):
    scored(30_000, lambda table: 0.7).assign(amount=100).to_csv("rows.csv", index=False)
    options = ["rows.csv", "--cost", 10, "--masterscale", "A=0.05, B=1"]
    checked = cli("check", *options, "--json")
    assert checked["money"][0]["saving_low"] > 0
    assert [grade["p_value"] < 0.001 for grade in checked["grades"]] == [True, True]
    assert "Applying the calibrator flips" in cli("gate", *options, "--fit", "first.json").stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--cost", 10], "no column 'amount'"),
        (["--amount", 10], "either a threshold or a cost"),
        (["--threshold", 5], "between 0 and 1"),
        (["--masterscale", "A=5"], "grade A"),
        (["--masterscale", "A=low"], "as a number"),
        (["--masterscale", "A=0.1,A=1"], "named twice"),
        (["--masterscale", "A=0.1,B=0.1"], "same upper bound"),
    ],
)
def test_a_faulty_option_is_named(cli, options, cause):
    scored(50).to_csv("rows.csv", index=False)
    assert cause in cli("check", "rows.csv", *options, code=2).stderr
