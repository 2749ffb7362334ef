"""Whether the probabilities that were really used are those of a calibrator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.labels.view import ScoreSums
from calwatch.engine.logodds import expit, logit
from calwatch.engine.outcomes import BINS_PER_LOGIT, SCORE_FLOOR, quantiles

_DECIMALS = (12, 6, 5, 4, 3, 2)
"""The roundings that a server's log may have applied."""
_SLACK, _SUM_ERROR = 0.01, 1e-3
"""Log-odds allowed for a server's arithmetic, and for the roll-ups' whole numbers."""


@dataclass(frozen=True)
class Mismatch:
    rows: float
    share: float
    """Of the rows, whose served probability no calibrator and no rounding explains."""
    gap: float
    """The median of their served log-odds less the latest calibrator's."""


def mismatch(scores: ScoreSums, calibrators: Sequence[Calibrator]) -> Mismatch:
    """Compare what was served with the calibrators. An entry's rows may mix several of them."""
    bins, served, rows = scores.bins, scores.served_logit, scores.served
    lows, highs = (
        np.array([each.log_odds(edge / BINS_PER_LOGIT, scores.columns) for each in calibrators])
        for edge in (bins, bins + 1)
    )
    bounds = expit([lows.min(axis=0) - _SLACK, highs.max(axis=0) + _SLACK])
    # The outermost bins hold every score beyond them too.
    edge = -float(logit(SCORE_FLOOR)) * BINS_PER_LOGIT - 1
    bounds[0, bins < -edge], bounds[1, bins + 1 > edge] = 0.0, 1.0
    best = np.ones(len(rows), dtype=bool)
    for decimals in _DECIMALS:
        low, high = logit(bounds.round(decimals).clip(SCORE_FLOOR, 1.0 - SCORE_FLOOR))
        off = (served < low - _SUM_ERROR) | (served > high + _SUM_ERROR)
        best = off if rows @ off < rows @ best else best
        if not best.any():
            return Mismatch(float(rows.sum()), 0.0, 0.0)
    gaps = (served - (lows[-1] + highs[-1]) / 2.0)[best]
    (gap,) = quantiles(gaps, rows[best], np.array([0.5]))
    return Mismatch(float(rows.sum()), float(rows @ best / rows.sum()), float(gap))
