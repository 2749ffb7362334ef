"""Importing fitted scikit-learn calibrators."""

from typing import Any

import numpy as np

from calwatch.engine.calibrator import Calibrator, CalibratorError, Scale
from calwatch.engine.calibrator.steps import Affine, Lines, Step
from calwatch.errors import InputError


def from_sklearn(estimator: Any, *, fitted_on: Scale | None = None) -> Calibrator:
    """Import an IsotonicRegression, a one-feature LogisticRegression or a CalibratedClassifierCV.

    `fitted_on` says whether it was fitted on the model's probability or on its "logit". A
    logistic regression cannot tell, so it must be given.
    """
    if fitted_on not in (None, "probability", "logit"):
        raise InputError(f'fitted_on must be "probability" or "logit", not {fitted_on!r}')
    try:
        return Calibrator((_step(estimator, fitted_on),))
    except CalibratorError as error:
        raise InputError(f"the {type(estimator).__name__} is refused: {error}") from None


def _step(estimator: Any, scale: Scale | None) -> Step:
    if hasattr(estimator, "calibrated_classifiers_"):
        return _of_classifier(estimator)
    if hasattr(estimator, "X_thresholds_"):
        return _isotonic(estimator, scale)
    if hasattr(estimator, "coef_") and hasattr(estimator, "predict_proba"):
        if np.size(estimator.coef_) != 1:
            raise CalibratorError("it must have two classes and one feature, the score")
        if scale is None:
            raise CalibratorError('say what it takes, with fitted_on="logit" or "probability"')
        return _logistic(np.ravel(estimator.coef_)[0], np.ravel(estimator.intercept_)[0], scale)
    raise CalibratorError(
        "it is not a fitted IsotonicRegression, LogisticRegression or CalibratedClassifierCV"
    )


def _of_classifier(classifier: Any) -> Step:
    if len(classifier.classes_) != 2:
        raise CalibratorError("it has more than two classes")
    if len(classifier.calibrated_classifiers_) != 1:
        raise CalibratorError("it averages several models; fit it with ensemble=False")
    (fitted,) = classifier.calibrated_classifiers_
    (inner,) = fitted.calibrators
    # scikit-learn calibrates the margin of any model that has one.
    scale: Scale = "logit" if hasattr(fitted.estimator, "decision_function") else "probability"
    if classifier.method == "isotonic":
        return _isotonic(inner, scale)
    if classifier.method == "sigmoid":
        return _logistic(-inner.a_, -inner.b_, scale)
    # A margin m is tempered as the pair of logits (-m, m).
    return Affine(float(inner.beta_) * (2 if scale == "logit" else 1), 0.0)


def _isotonic(regression: Any, scale: Scale | None) -> Step:
    x = regression.X_thresholds_
    if scale != "logit" and not 0 <= x[0] <= x[-1] <= 1:
        raise CalibratorError('it was not fitted on probabilities; for log-odds, fitted_on="logit"')
    return Lines(x, regression.y_thresholds_, takes=scale or "probability")


def _logistic(slope: float, intercept: float, scale: Scale) -> Step:
    line = Affine(slope, intercept)
    ends = np.array([0.0, 1.0])
    return line if scale == "logit" else Lines(ends, line(ends), gives="logit")
