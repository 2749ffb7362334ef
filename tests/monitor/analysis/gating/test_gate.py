from pathlib import Path

import numpy as np
import pytest

from calwatch import calibrators
from calwatch.analysis.gating import gate
from calwatch.engine.logodds import expit, logit
from calwatch.errors import InputError
from tests.scored import scored

REGION = (0.01, 0.10)


def holdout(rows=100_000, error=lambda t: 0.0, **options):
    return scored(rows, error, **options)[["score", "label", "channel"]]


@pytest.mark.parametrize("region", [None, REGION])
@pytest.mark.parametrize(("centre", "sign"), [(-5, 1), (-3, -1), (-1.5, 1)])
def test_defaults_pass_a_true_model_and_fail_one_off_only_in_the_region(region, centre, sign):
    assert gate(holdout(centre=centre), decision_region=region, segments="channel")
    off = holdout(error=lambda t: sign * 0.4 * t.score.between(*REGION), centre=centre)
    assert gate(off, decision_region=region).status == "failed"


def test_opposite_errors_within_the_region_do_not_cancel():
    table = holdout(
        error=lambda t: np.where(t.score < 0.032, 0.6, -0.15) * t.score.between(*REGION)
    )
    result = gate(table, decision_region=REGION)
    assert (result.shifts[0].outcome, result.status) == ("ok", "failed")


def test_an_error_outside_a_given_region_is_told_but_does_not_fail():
    result = gate(holdout(error=lambda t: 0.5 * (t.score > 0.2)), decision_region=REGION)
    assert result.passed
    assert "outside the decision region" in result.notes[-1]


def test_one_bad_segment_fails():
    table = holdout(error=lambda t: np.where(t.channel == "web", 0.3, -0.35))
    assert gate(table)
    assert "channel = " in gate(table, segments="channel").reasons[0]


def test_too_few_rows_are_not_a_pass():
    assert gate(holdout(500)).status == "undecided"
    assert gate(holdout(), decision_region=(0.999, 1)).status == "undecided"
    assert gate(holdout().assign(label=None), fit=True).status == "undecided"


def test_many_missing_labels_need_a_maturity():
    table = scored(20_000).assign(label=lambda t: t.label.where(t.index < 15_000))
    assert "--maturity" in gate(table).reasons[0]
    assert gate(table, maturity="20d")


def test_a_small_segment_is_named_and_blocks_only_on_request():
    table = holdout()
    table.loc[:20, "channel"] = "fax"
    assert "channel = fax" in gate(table, segments="channel").notes[-1]
    assert gate(table, segments="channel")
    assert gate(table, segments="channel", every_segment=True).status == "undecided"


def test_auc_must_reach_a_floor_and_the_incumbents():
    rng = np.random.default_rng(5)
    table = holdout(20_000)
    auc = gate(table).auc
    assert [bool(gate(table, min_auc=auc + d)) for d in (-0.01, 0.01)] == [True, False]
    assert [bool(gate(table, incumbent=auc + d)) for d in (-0.01, 0.01)] == [True, False]
    for hint, passes in [(0.0, True), (0.5, False)]:
        old = expit(logit(table.score) + hint * table.label + rng.normal(0, 0.01, len(table)))
        assert gate(table.assign(old=old), incumbent="old").passed == passes
    with pytest.raises(InputError, match="no column 'old'"):
        gate(table, incumbent="old")


@pytest.mark.parametrize(
    ("error", "made"),
    [
        (lambda t: 0.0, "identity"),
        (lambda t: 0.5, "shift"),
        (lambda t: -0.4 * logit(t.score), "slope"),
        (lambda t: 0.5 * t.score.between(*REGION), "knots"),
    ],
)
def test_a_fitted_calibrator_is_no_richer_than_needed_and_holds_on_new_rows(error, made):
    fitted = gate(holdout(error=error), fit=True).fitted
    assert made in fitted.calibrator.describe()
    assert gate(holdout(error=error, seed=1), calibrator=fitted)


def test_inverted_scores_are_not_repaired_into_a_pass():
    assert gate(holdout(error=lambda t: -2 * logit(t.score) - 5), fit=True).status == "failed"


def test_the_command_exits_by_its_verdict_and_writes_a_calibrator_to_import(cli):
    holdout(20_000, lambda t: 0.5).assign(version="v2").to_csv("h.csv", index=False)
    assert cli("gate", "h.csv", "--decision-region", *REGION, "--json", code=1)["passed"] is False
    assert "too low" in cli("gate", "h.csv", code=1).stdout
    cli("gate", "h.csv", "--fit", "first.json", "--min-auc", 0.99, code=1)
    assert not Path("first.json").exists()
    assert "lift" in cli("gate", "h.csv", "--fit", "first.json", "--top", 50).stdout
    assert calibrators.read("first.json").model_version == "v2"
    assert cli("gate", "h.csv", "--calibrator", "first.json", "--json")["passed"] is True
    assert "between 0 and 1" in cli("gate", "h.csv", "--min-auc", 75, code=2).stderr
