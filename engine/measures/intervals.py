"""Intervals and tests for an observed rate."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calwatch.engine.logodds import Floats

Z95 = 1.959963984540054

MIN_EXPECTED = 5.0
"""The usual least count of events for a normal approximation."""


def wilson(positives: ArrayLike, rows: ArrayLike, z: float = Z95) -> tuple[Floats, Floats]:
    """The Wilson interval for a rate; NaN where there are no rows."""
    k, n = np.asarray(positives, dtype=np.float64), np.asarray(rows, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = k / n
        centre = (k + z * z / 2) / (n + z * z)
        half = z * np.sqrt(k * (1 - rate) + z * z / 4) / (n + z * z)
    return np.clip(centre - half, 0.0, rate), np.clip(centre + half, rate, 1.0)


def testable(positives: Floats, rows: Floats, expected: Floats) -> NDArray[np.bool_]:
    """Whether MIN_EXPECTED events were expected or seen, and as many non-events."""
    events, others = np.maximum(expected, positives), rows - np.minimum(expected, positives)
    return np.minimum(events, others) >= MIN_EXPECTED


def jeffreys(positives: ArrayLike, rows: ArrayLike, probability: ArrayLike) -> Floats:
    """The one-sided p-value against "the true rate is at most `probability`".

    It is NaN where no event was seen and too few were expected: there the prior decides, and one
    row at 0.1% would be significant.
    """
    from scipy.special import betainc

    k, n, p = (np.asarray(x, dtype=np.float64) for x in (positives, rows, probability))
    return np.where((k > 0) | testable(k, n, n * p), betainc(k + 0.5, n - k + 0.5, p), np.nan)
