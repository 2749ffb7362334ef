"""Calibrators: immutable monotone maps from a model's score to a probability."""

from calwatch.engine.calibrator.calibrator import Calibrator, prior_shift
from calwatch.engine.calibrator.inverse import UnreachableTargetError
from calwatch.engine.calibrator.steps import (
    Affine,
    Beta,
    CalibratorError,
    Knots,
    ScoreLines,
    ScoreStairs,
    Stairs,
    Step,
)

__all__ = [
    "Affine",
    "Beta",
    "Calibrator",
    "CalibratorError",
    "Knots",
    "ScoreLines",
    "ScoreStairs",
    "Stairs",
    "Step",
    "UnreachableTargetError",
    "prior_shift",
]
