"""Calibrators: immutable monotone maps from a model's score to a probability."""

from calwatch.engine.calibrator.calibrator import (
    CLIP,
    TRUTHS,
    WHOLE,
    Calibrator,
    prior_shift,
    rescaled,
    segment_text,
)
from calwatch.engine.calibrator.inverse import UnreachableTargetError
from calwatch.engine.calibrator.steps import (
    Affine,
    Beta,
    CalibratorError,
    Knots,
    Lines,
    Scale,
    ScoreStairs,
    Spline,
    Stairs,
    Step,
)

__all__ = [
    "CLIP",
    "TRUTHS",
    "WHOLE",
    "Affine",
    "Beta",
    "Calibrator",
    "CalibratorError",
    "Knots",
    "Lines",
    "Scale",
    "ScoreStairs",
    "Spline",
    "Stairs",
    "Step",
    "UnreachableTargetError",
    "prior_shift",
    "rescaled",
    "segment_text",
]
