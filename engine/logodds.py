"""Probabilities and their log-odds, on numpy alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def logit(probability: ArrayLike) -> Floats:
    """Log-odds; 0 and 1 give -inf and +inf."""
    p = np.asarray(probability, dtype=np.float64)
    with np.errstate(divide="ignore"):
        return np.log(p / (1.0 - p))


def expit(log_odds: ArrayLike) -> Floats:
    """The inverse of `logit`; monotone, and in [0, 1] for any input."""
    with np.errstate(over="ignore"):
        return 1.0 / (1.0 + np.exp(-np.asarray(log_odds, dtype=np.float64)))
