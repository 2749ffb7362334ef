import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calwatch.engine import money
from calwatch.engine.logodds import expit
from calwatch.engine.money import Rule, RuleError, close_region
from calwatch.engine.outcomes import Outcomes

RULES = [Rule(threshold=0.2), Rule(0.2, amount=50), Rule(cost=10, amount=50), Rule(cost=10)]


def effect(rule, before, after, positives, rows=None, amount=None):
    weight = rows and np.full(len(before), rows)
    outcomes = Outcomes(before, weight, np.array(positives, float), amount=amount)
    return money.effect(rule, before, after, outcomes)


def book(seed, size=400, shift=0.5):
    random = np.random.default_rng(seed)
    z = random.normal(-1.8, 1, size)
    label = random.random(size) < expit(z + shift)
    return expit(z), expit(z + shift), label, random.lognormal(4, 1, size)


def loss(rule, probability, label, amount):
    """Row by row, from the definition."""
    total = 0.0
    for p, event, own in zip(probability, label, amount, strict=True):
        stake = rule.amount or (own if rule.cost else 1.0)
        cost = rule.cost or rule.threshold * stake
        total += cost if p * stake > cost else event * stake
    return total


def test_a_worked_example():
    before, after = np.array([0.1, 0.1, 0.6, 0.6]), np.array([0.3, 0.3, 0.1, 0.7])
    found = effect(Rule(cost=20), before, after, [1, 1, 0, 1], amount=np.array([100.0, 50, 80, 90]))
    # The first is now acted on, for 20 in place of 100, and the third no longer costs 20.
    assert (found.started, found.stopped, found.acted_before) == (1, 1, 2)
    assert (found.saving, found.loss_before) == (100, 190)
    assert found.describe("It").startswith("It flips 2 of 4 decisions (1 to acting, 1 away")


@given(st.sampled_from(RULES), st.integers(0, 10_000), st.floats(-1, 1))
def test_the_saving_is_the_difference_of_two_losses(rule, seed, shift):
    before, after, label, amount = book(seed, shift=shift)
    found = effect(rule, before, after, label, amount=amount)
    assert found.loss_before == pytest.approx(loss(rule, before, label, amount))
    assert found.loss_before - found.saving == pytest.approx(loss(rule, after, label, amount))
    back = effect(rule, after, before, label, amount=amount)
    assert (back.started, back.saving) == (found.stopped, pytest.approx(-found.saving))
    json.dumps(found.to_dict(), allow_nan=False)


@pytest.mark.parametrize("rule", RULES)
def test_an_entry_counts_as_its_rows(rule):
    before, after, _, amount = book(0)
    positives = np.random.default_rng(1).binomial(3, after)
    labels = (np.arange(3) < positives[:, None]).ravel()
    summed = effect(rule, before, after, positives, 3.0, amount)
    spread = effect(rule, before.repeat(3), after.repeat(3), labels, amount=amount.repeat(3))
    assert summed.to_dict() == pytest.approx(spread.to_dict())


def test_the_interval_holds_the_expected_saving():
    rule, (before, after, _, amount) = Rule(cost=10), book(0, 5000)
    expected = effect(rule, before, after, after, amount=amount).saving
    draws = np.random.default_rng(1).random((400, 5000)) < after
    intervals = [effect(rule, before, after, label, amount=amount).interval for label in draws]
    assert 0.93 <= np.mean([low <= expected <= high for low, high in intervals]) <= 0.99


def test_a_loss_is_called_one_and_noise_is_named():
    before, after, label, _ = book(0, 50_000)
    assert "would have lost" in effect(RULES[2], after, before, label).describe("It")
    assert "chance" not in effect(RULES[2], before, after, label).describe("It")
    assert "chance" in effect(RULES[2], before[:60], after[:60], label[:60]).describe("It")


def test_missing_and_negative_amounts_put_nothing_at_stake():
    found = effect(Rule(cost=1), np.zeros(2), np.ones(2), [1, 1], amount=np.array([np.nan, -5]))
    assert (found.flipped, found.loss_before) == (0, 0)


def test_the_region_runs_from_half_to_twice_the_odds():
    assert Rule(threshold=0.5).region() == pytest.approx((1 / 3, 2 / 3))
    assert Rule(cost=10, amount=50).region() == pytest.approx((1 / 9, 1 / 3))
    assert Rule(cost=10).region() is None


def test_with_amounts_the_region_holds_most_close_decisions():
    p, _, _, amount = book(0, 20_000)
    low, high = close_region(Rule(cost=10), p, amount)
    ratio = (p / (1 - p)) * (amount - 10) / 10
    close = p[(ratio > 0.5) & (ratio < 2)]
    assert np.mean((close > low) & (close < high)) > 0.9
    assert high < 0.7
    assert close_region(Rule(cost=10), p, np.full(len(p), 50.0)) == RULES[2].region()
    assert close_region(Rule(cost=1e9), p, amount) is None


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"threshold": 0.1, "cost": 1},
        {"threshold": 1},
        {"cost": np.nan},
        {"cost": 5, "amount": 5},
    ],
)
def test_what_is_no_rule_is_refused(given):
    with pytest.raises(RuleError):
        Rule(**given)
