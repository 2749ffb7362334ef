"""The back-test of a masterscale: each rating grade's events against its probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calwatch.engine.logodds import Floats
from calwatch.engine.measures.intervals import jeffreys, wilson

BEYOND = "(beyond the scale)"


@dataclass(frozen=True)
class Grade:
    """The rows with low < probability <= high. An undefined figure is None."""

    name: str
    low: float
    high: float
    n: int
    positives: int
    mean_probability: float | None
    observed_rate: float | None
    observed_low: float | None
    observed_high: float | None
    p_value: float | None
    """Of the Jeffreys test; small where the grade's probabilities are too low."""


def backtest(
    masterscale: Mapping[str, float], probability: Floats, positives: ArrayLike, rows: ArrayLike = 1
) -> tuple[Grade, ...]:
    """`masterscale` has each grade's upper bound. An empty grade keeps its place."""
    names, bounds = map(list, zip(*sorted(masterscale.items(), key=lambda g: g[1]), strict=True))
    grade, weight = np.searchsorted(bounds, probability), np.broadcast_to(rows, len(probability))
    n, k, expected = (
        np.bincount(grade, each, minlength=len(names))
        for each in (weight, np.asarray(positives), weight * probability)
    )
    if len(n) > len(names):
        names, bounds = [*names, BEYOND], [*bounds, 1.0]
    with np.errstate(invalid="ignore"):
        rates = np.array([expected / n, k / n, *wilson(k, n), jeffreys(k, n, expected / n)])
    return tuple(
        Grade(name, low, high, round(size), round(events), *(x if x == x else None for x in found))
        for name, low, high, size, events, found in zip(
            names, [0.0, *bounds], bounds, n, k, rates.T.tolist(), strict=False
        )
    )
