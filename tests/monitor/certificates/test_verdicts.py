import json
import math

import numpy as np
import probcal
import pytest
import treecf
from scipy.special import expit, logit

from calwatch.calibrators import Calibrator, Versioned
from calwatch.engine.calibrator.steps import ScoreStairs
from tests.calibrators import KINDS, SEGMENTED, miscalibrated


def shifted(offset):
    return Calibrator().shifted(offset)


def statuses(verdicts):
    return [verdict["status"] for verdict in verdicts]


def test_a_plan_goes_from_valid_through_at_risk_to_invalid(desk, check):
    plan = desk.certify(desk.target(buffer=0.3))
    room = logit(0.08) - plan["verification"]["score_raw"]
    for shift, status in [(-1, "valid"), (room - 0.29, "at_risk"), (room + 0.01, "invalid")]:
        (verdict,) = check(plan, shifted(shift))
        assert (verdict["status"], verdict["provenance"]) == (status, "confirmed")
        assert verdict["headroom_logit"] == pytest.approx(room - shift)
        assert verdict["raw_interval"] == [None, pytest.approx(logit(0.08) - 0.3 - shift)]


@pytest.mark.parametrize("kind", ["platt", "knots", "stairs", "beta", "segment", "score_stairs"])
def test_everything_is_valid_under_the_calibrator_that_made_it(desk, check, kind):
    target = desk.target(KINDS[kind], hi=0.2, buffer=0.1)
    made = [
        desk.certify(target),
        desk.certify(target, region=True),
        desk.certify(target, frozen=True, backend="exact"),
    ]
    verdicts = check(made, KINDS[kind])
    assert [v["kind"] for v in verdicts] == ["plan", "region", "infeasible"]
    assert {(v["status"], v["provenance"]) for v in verdicts} == {("valid", "confirmed")}
    assert desk.explainer.check_certificate(made[0], calibrator=KINDS[kind])["calibrator_match"]


@pytest.mark.parametrize("kind", ["BetaCalibrator", "IsotonicCalibrator", "PlattCalibrator"])
def test_certificates_made_against_probcal_match_its_file(desk, cli, tmp_path, kind):
    theirs = getattr(probcal, kind)().fit(*miscalibrated())
    theirs.to_json(tmp_path / "theirs.json")
    target = desk.target(theirs, hi=0.2)
    made = [desk.certify(target, region=True), desk.certify(target, frozen=True, backend="exact")]
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, made)))
    found = cli("certificates", "check", "c.jsonl", "--calibrator", "theirs.json", "--json")
    assert {(v["status"], v["provenance"]) for v in found["certificates"]} == {
        ("valid", "confirmed")
    }


def test_the_stored_calibrated_score_is_not_trusted(desk, check):
    plan = desk.certify()
    plan["verification"]["score_calibrated"] = plan["factual"]["score_calibrated"] = 0.001
    assert statuses(check(plan, shifted(2))) == ["invalid"]


def test_a_region_is_at_risk_once_its_raw_interval_leaves_the_target(desk, check):
    region = desk.certify(region=True)
    room = logit(0.08) - region["verification"]["score_raw"]
    found = [check(region, shifted(by))[0]["status"] for by in (-0.1, room / 2, room + 0.01)]
    assert found == ["valid", "at_risk", "invalid"]


def test_a_proof_of_infeasibility_reopens_when_the_target_gets_easier(desk, check):
    proof = desk.certify(desk.target(buffer=0.3), frozen=True, backend="exact")
    found = [check(proof, shifted(by))[0]["status"] for by in (0.1, 0, -0.01)]
    assert found == ["valid", "valid", "reopened"]
    unreachable = Calibrator((ScoreStairs([0.5], [0.2, 0.9]),))
    assert statuses(check(proof, unreachable)) == ["valid"]


def test_an_exhausted_search_proves_nothing(desk, check):
    (verdict,) = check(desk.certify(frozen=True))
    assert verdict["status"] == "unverifiable"
    assert "exhausted" in verdict["reason"]


def test_an_uncalibrated_target_needs_a_stated_one(desk, check):
    targets = treecf.Target.probability(op="<=", value=0.08), treecf.Target.raw(op="<=", value=-2.5)
    plans = [desk.certify(target) for target in targets]
    assert all("uncalibrated" in verdict["reason"] for verdict in check(plans))
    assert statuses(check(plans)) == ["unverifiable"] * 2
    assert statuses(check(plans, None, "--target", 0, 0.08)) == ["valid"] * 2
    assert statuses(check(plans, shifted(2), "--target", 0, 0.08)) == ["invalid"] * 2


def test_a_stated_target_does_not_replace_a_calibrated_one(desk, check):
    assert statuses(check(desk.certify(), None, "--target", 0, 0.0001)) == ["valid"]


def test_a_forests_raw_score_is_already_a_probability(forest_desk, check):
    plan = forest_desk.certify(treecf.Target.raw(op="<=", value=0.1))
    (verdict,) = check(plan, shifted(0.2), "--target", 0, 0.15)
    assert verdict["probability"] == pytest.approx(
        expit(logit(plan["verification"]["score_raw"]) + 0.2)
    )
    assert verdict["raw_interval"] == [0, pytest.approx(expit(logit(0.15) - 0.2))]


def test_bands_give_the_grade_before_and_after(desk, check, tmp_path):
    bands = {"A": (0.0, 0.06), "B": (0.06, 0.12), "C": (0.12, 0.2)}
    plans = desk.certify(treecf.Target.bands(bands, "calibrated", calibrator=Calibrator()))
    scale = probcal.Masterscale(bands | {"D": (0.2, 1.0)})
    scale.to_json(tmp_path / "scale.json")
    after = scale.assign(expit([plan["verification"]["score_raw"] + 0.7 for plan in plans]))
    assert list(after) == ["B", "D", "D"]
    verdicts = check(plans, shifted(0.7), "--masterscale", "scale.json")
    assert [(v["grade_before"], v["grade_after"]) for v in verdicts] == list(
        zip("ABC", "BDD", strict=True)
    )
    assert [v["grade_after"] for v in check(plans, shifted(0.7))] == ["B", None, None]
    assert check(plans, shifted(0.7), "--masterscale", "A=0.06,B=0.12,C=0.2,D=1") == verdicts
    assert statuses(check(plans, shifted(-3))) == ["valid", "invalid", "invalid"]


def test_each_plan_is_judged_in_its_own_segment(desk, check):
    plan = desk.certify()
    segments = [
        {"channel": "web", "region": "NA"},
        {"channel": None, "region": "x"},
        {"region": "NA"},
    ]
    web, missing, unsaid = check([{"certificate": plan, "segment": s} for s in segments], SEGMENTED)
    pooled = 0.9 * plan["verification"]["score_raw"] + 0.3
    assert [web["probability"], missing["probability"]] == pytest.approx(
        expit([pooled + 0.5, pooled - 0.2])
    )
    assert unsaid["status"] == "unverifiable"
    assert "no value for channel" in unsaid["reason"]


def test_another_model_version_is_unverifiable(desk, check):
    plan = desk.certify()
    wrapped = [{"certificate": plan, "model_version": version} for version in ("v1", "v2", None)]
    verdicts = check(wrapped, Versioned(Calibrator(), "m", "v2"))
    assert statuses(verdicts) == ["unverifiable", "valid", "valid"]
    assert "another model version (v1)" in verdicts[0]["reason"]


def test_a_target_on_an_isotonic_level_is_judged_as_predict_proba_would(check):
    scores = [0.01, math.nextafter(0.1, 0), 0.1]
    plans = [{"id": i, "score": score, "lo": 0, "hi": 0.02} for i, score in enumerate(scores)]
    assert statuses(check(plans, KINDS["score_stairs"])) == ["valid", "valid", "invalid"]


def test_provenance_says_when_the_maker_is_unknown_or_disagrees(desk, check, tmp_path):
    maker = shifted(0.1)
    plan = desk.certify(desk.target(maker))
    (unknown,) = check(plan)
    assert unknown["provenance"] == "unknown"
    assert "made it is unknown" in unknown["reason"]
    (tmp_path / "maker.json").write_text(json.dumps(maker.to_dict()))
    assert check(plan, None, "--made-by", "maker.json")[0]["provenance"] == "confirmed"
    plan["target"]["raw_interval"][1] += 0.01
    assert check(plan, maker)[0]["provenance"] == "disagrees"


def test_a_plan_that_failed_treecfs_own_checks_is_not_vouched_for(desk, check):
    plan = desk.certify()
    plan["verification"]["constraints_ok"] = False
    assert statuses(check(plan)) == ["unverifiable"]


def test_a_saved_batch_takes_its_target_from_the_user(desk, check, tmp_path):
    target = desk.target(buffer=0.2)
    batch = desk.explainer.explain_batch(
        desk.declined[:3], target, ids=["007", 7, "x"], region=True
    )
    batch.save(tmp_path / "batch.json")
    assert statuses(check("batch.json")) == ["unverifiable"] * 3
    stated = ("--target", 0, 0.08, "--buffer", 0.2)
    verdicts = check("batch.json", None, *stated)
    assert [(v["id"], v["kind"], v["status"]) for v in verdicts] == [
        (name, "region", "valid") for name in ("007", "7", "x")
    ]
    scores = np.array([record.score_raw for record in batch])
    rooms = [v["headroom_logit"] for v in check("batch.json", shifted(0.5), *stated)]
    assert rooms == pytest.approx(logit(0.08) - scores - 0.5)
    assert check("batch.json", None, "--target", 0, 0.001)[0]["provenance"] == "disagrees"


def test_a_batchs_proof_needs_the_calibrator_that_made_it(desk, check, tmp_path):
    maker = shifted(0.1)
    options = {"backend": "exact", "allow_exact_batch": True}
    desk.frozen.explain_batch(desk.declined[:1], desk.target(maker), **options).save(
        tmp_path / "b.json"
    )
    (tmp_path / "maker.json").write_text(json.dumps(maker.to_dict()))
    stated = ("--target", 0, 0.08)
    assert statuses(check("b.json", maker, *stated)) == ["valid"]
    assert statuses(check("b.json", None, *stated)) == ["unverifiable"]
    assert statuses(check("b.json", None, *stated, "--made-by", "maker.json")) == ["reopened"]
