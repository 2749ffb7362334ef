"""Intervals and tests for an observed rate."""

import numpy as np
from numpy.typing import ArrayLike

from calwatch.engine.logodds import Floats

Z95 = 1.959963984540054

MIN_EXPECTED = 5.0
"""The Jeffreys test is not run on fewer expected events than this."""


def wilson(positives: ArrayLike, rows: ArrayLike, z: float = Z95) -> tuple[Floats, Floats]:
    """The Wilson interval for a rate; NaN where there are no rows."""
    k, n = np.asarray(positives, dtype=np.float64), np.asarray(rows, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = k / n
        centre = (k + z * z / 2) / (n + z * z)
        half = z * np.sqrt(k * (1 - rate) + z * z / 4) / (n + z * z)
    return np.clip(centre - half, 0.0, rate), np.clip(centre + half, rate, 1.0)


def jeffreys(positives: ArrayLike, rows: ArrayLike, probability: ArrayLike) -> Floats:
    """The one-sided p-value against "the true rate is at most `probability`".

    It is NaN where under MIN_EXPECTED events, or non-events, are expected and too few were
    seen: there the prior decides, and one row at 0.1% with no event would be significant.
    """
    from scipy.special import betainc

    k, n, p = (np.asarray(x, dtype=np.float64) for x in (positives, rows, probability))
    enough = (np.maximum(n * p, k) >= MIN_EXPECTED) & (np.maximum(n - n * p, n - k) >= MIN_EXPECTED)
    return np.where(enough, betainc(k + 0.5, n - k + 0.5, p), np.nan)
