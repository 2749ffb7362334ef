"""Whether the probabilities that were really used are those of a calibrator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats, Ints, expit, logit
from calwatch.engine.outcomes import BINS_PER_LOGIT, SCORE_FLOOR, Column

_DECIMALS = (12, 6, 5, 4, 3, 2)
_SLACK = 0.01


@dataclass(frozen=True)
class Mismatch:
    rows: float
    share: float
    """Of the rows, whose served probability no calibrator and no rounding explains."""
    gap: float
    """The median of their served log-odds less the latest calibrator's."""


def mismatch(
    bins: Ints,
    columns: Mapping[str, Column],
    rows: Floats,
    served: Floats,
    calibrators: Sequence[Calibrator],
) -> Mismatch:
    """`served` is each entry's mean served log-odds. Its rows may mix the calibrators."""
    lows, highs = (
        np.array([each.log_odds(edge / BINS_PER_LOGIT, columns) for each in calibrators])
        for edge in (bins, bins + 1)
    )
    bounds = expit([lows.min(axis=0) - _SLACK, highs.max(axis=0) + _SLACK])
    # The outermost bins hold every score beyond them too.
    edge = -float(logit(SCORE_FLOOR)) * BINS_PER_LOGIT - 1
    bounds[0, bins < -edge], bounds[1, bins + 1 > edge] = 0.0, 1.0
    best = np.ones(len(rows), dtype=bool)
    for decimals in _DECIMALS:
        low, high = logit(bounds.round(decimals).clip(SCORE_FLOOR, 1.0 - SCORE_FLOOR))
        off = (served < low - 1e-3) | (served > high + 1e-3)
        best = off if rows @ off < rows @ best else best
        if not best.any():
            return Mismatch(float(rows.sum()), 0.0, 0.0)
    gaps = (served - (lows[-1] + highs[-1]) / 2.0)[best]
    gap = np.quantile(gaps, 0.5, weights=rows[best], method="inverted_cdf")
    return Mismatch(float(rows.sum()), float(rows @ best / rows.sum()), float(gap))
