import json
import warnings

import numpy as np
import probcal
import pytest
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from calwatch.calibrators import dumps, from_probcal, from_sklearn, loads
from calwatch.errors import InputError
from tests.calibrators import SCORES, miscalibrated

S, Y = miscalibrated(1500)
PROBES = np.concatenate([SCORES, S, np.nextafter(S, 0), np.nextafter(S, 1)])

PROBCAL = {
    "platt": probcal.PlattCalibrator,
    "temperature": probcal.TemperatureCalibrator,
    "beta": probcal.BetaCalibrator,
    "beta_ab": lambda: probcal.BetaCalibrator("ab"),
    "isotonic": probcal.IsotonicCalibrator,
    "isotonic_linear": lambda: probcal.IsotonicCalibrator("linear"),
    "centered": probcal.CenteredIsotonicCalibrator,
    "histogram": lambda: probcal.HistogramBinningCalibrator(n_bins=4),
    "scaling_binning": probcal.ScalingBinningCalibrator,
    "spline": lambda: probcal.SplineCalibrator(n_knots=4),
    "venn_abers": probcal.VennAbersCalibrator,
    "cross_venn_abers": probcal.CrossVennAbersCalibrator,
    "bbq": lambda: probcal.BBQCalibrator(min_bins=2, max_bins=4),
    "selector": lambda: probcal.CalibratorSelector({"platt": probcal.PlattCalibrator()}),
    "chain": lambda: probcal.Chain([probcal.IsotonicCalibrator(), probcal.LogitOffset(delta=0.3)]),
}


@pytest.mark.parametrize("make", PROBCAL.values(), ids=PROBCAL)
def test_probcals_json_keeps_its_values_and_fingerprint(make):
    theirs = make().fit(S, Y)
    ours = loads(dumps(loads(theirs.to_json()))).calibrator
    assert ours.fingerprint() == theirs.fingerprint()
    assert ours.predict_proba(PROBES) == pytest.approx(theirs.predict_proba(PROBES), abs=1e-11)
    target = {"lo": 0.1, "hi": 0.4, "space": "logit", "buffer_logit": 0.1}
    assert ours.interval_inverse(**target) == pytest.approx(theirs.interval_inverse(**target))


def test_isotonic_levels_are_kept_to_the_bit():
    theirs = probcal.IsotonicCalibrator().fit(S, Y)
    assert (from_probcal(theirs).predict_proba(PROBES) == theirs.predict_proba(PROBES)).all()


def test_an_offset_and_a_wrapped_model():
    offset = probcal.LogitOffset(delta=0.2).fit(S)
    assert from_probcal(offset).predict_proba(S) == pytest.approx(offset.transform(S))
    model = GaussianNB().fit(S[:, None], Y)
    wrapped = probcal.CalibratedModel(model, probcal.PlattCalibrator()).fit(S[:, None], Y)
    ours = from_probcal(wrapped).predict_proba(model.predict_proba(S[:, None])[:, 1])
    assert ours == pytest.approx(wrapped.predict_proba(S[:, None]))


def test_segments_need_the_name_of_their_column():
    groups = np.where((Y == 1) & (np.arange(len(Y)) % 2 == 0) | (S < 0.1), "web", "shop")
    theirs = probcal.SegmentedCalibrator().fit(S, Y, segments=groups)
    with pytest.raises(InputError, match="name the column"):
        from_probcal(theirs)
    ours = from_probcal(theirs, segment_column="channel").for_segment(channel="web")
    expected = theirs.predict_proba(S, segments=["web"] * len(S))
    assert ours.predict_proba(S) == pytest.approx(expected)
    assert ours.predict_proba(S) != pytest.approx(theirs.predict_proba(S))


@pytest.mark.parametrize(
    "kind", ["PlattCalibrator", "HistogramBinningCalibrator", "SplineCalibrator", "ENIRCalibrator"]
)
def test_a_falling_probcal_calibrator_is_refused(kind):
    with warnings.catch_warnings(action="ignore"):
        theirs = getattr(probcal, kind)().fit(S[:300], 1 - Y[:300])
    with pytest.raises(InputError, match="not monotone"):
        loads(theirs.to_json())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probcal_schema": 2}, "schema 2"),
        ({"class": "Masterscale"}, "not a calibrator"),
        ({"state": {}}, "has no 'a_'"),
        ({"state": {"a_": [], "b_": 0}}, "malformed"),
    ],
)
def test_a_broken_probcal_document_names_its_fault(change, message):
    document = probcal.PlattCalibrator().fit(S, Y).to_dict() | change
    with pytest.raises(InputError, match=rf"cal\.json: .*{message}"):
        loads(json.dumps(document), "cal.json")


@pytest.mark.parametrize("scale", ["probability", "logit"])
def test_scikit_learns_regressions(scale):
    x = S if scale == "probability" else logit(S)
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(x, Y)
    logistic = LogisticRegression().fit(x[:, None], Y)
    for theirs, expected in [
        (isotonic, isotonic.predict(x)),
        (logistic, logistic.predict_proba(x[:, None])[:, 1]),
    ]:
        ours = from_sklearn(theirs, fitted_on=scale)
        assert ours.predict_proba(S) == pytest.approx(expected, abs=1e-9)
        assert np.isfinite(ours.predict_proba(SCORES)).all()


@pytest.mark.parametrize("model", [LogisticRegression, GaussianNB])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_a_calibrated_classifier(model, method):
    x = logit(S)[:, None]
    theirs = CalibratedClassifierCV(model(), method=method, ensemble=False, cv=2).fit(x, Y)
    scores = theirs.calibrated_classifiers_[0].estimator.predict_proba(x)[:, 1]
    ours = from_sklearn(theirs).predict_proba(scores)
    assert ours == pytest.approx(theirs.predict_proba(x)[:, 1], abs=1e-7)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: IsotonicRegression(increasing=False).fit(S, 1 - Y), "not monotone"),
        (lambda: IsotonicRegression().fit(logit(S), Y), 'fitted_on="logit"'),
        (lambda: LogisticRegression().fit(S[:, None], Y), "say what it takes"),
        (lambda: LogisticRegression().fit(np.c_[S, expit(S)], Y), "one feature"),
        (lambda: CalibratedClassifierCV(GaussianNB()).fit(S[:, None], Y), "ensemble=False"),
        (IsotonicRegression, "not a fitted"),
    ],
)
def test_what_scikit_learn_cannot_give_is_refused(fit, message):
    with pytest.raises(InputError, match=message):
        from_sklearn(fit())
