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
from calwatch.engine.calibrator.steps import CalibratorError, Scale

__all__ = [
    "CLIP",
    "TRUTHS",
    "WHOLE",
    "Calibrator",
    "CalibratorError",
    "Scale",
    "UnreachableTargetError",
    "prior_shift",
    "rescaled",
    "segment_text",
]
