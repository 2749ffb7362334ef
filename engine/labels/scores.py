"""What the scores alone suggest, before any label."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats, expit, logit

_BINS_PER_LOGIT = 4
_CHANCE = 27.9
"""The 99.9th percentile of chi-square on nine degrees of freedom."""


@dataclass(frozen=True)
class Histogram:
    """Rows by their raw log-odds, with each bin at its rows' mean."""

    logit: Floats = field(default_factory=lambda: np.zeros(0))
    rows: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def size(self) -> float:
        return float(self.rows.sum())

    def plus(self, logits: Floats, rows: Floats, kept: float = 1.0) -> Self:
        logits, rows = np.append(self.logit, logits), np.append(self.rows * kept, rows)
        bins = np.floor((logits + 17.0) * _BINS_PER_LOGIT).astype(np.int64)
        totals, sums = np.bincount(bins, rows), np.bincount(bins, rows * logits)
        used = totals > 0.01
        return type(self)(sums[used] / totals[used], totals[used].astype(np.float64))

    def mean(self, values: Floats) -> float:
        return float(self.rows @ values) / self.size


@dataclass(frozen=True)
class Shift:
    mean_logit_change: float
    psi: float
    chance_psi: float
    """What samples of these sizes exceed one time in a thousand with no shift at all."""
    reference_base_rate: float
    implied_base_rate: float


def shift(reference: Histogram, recent: Histogram, calibrator: Calibrator) -> Shift:
    rate = reference.mean(expit(calibrator.curve(reference.logit)))
    return Shift(
        recent.mean(recent.logit) - reference.mean(reference.logit),
        stability_index(reference, recent),
        _CHANCE * (1.0 / reference.size + 1.0 / recent.size),
        rate,
        implied_base_rate(calibrator.curve(recent.logit), recent.rows, rate),
    )


def stability_index(reference: Histogram, recent: Histogram) -> float:
    """PSI over the reference's tenths, as nearly as the bins allow."""
    tenths = np.arange(1, 10) / 10
    cuts = np.quantile(reference.logit, tenths, weights=reference.rows, method="inverted_cdf")
    edges = (np.floor(cuts * _BINS_PER_LOGIT) + 1.0) / _BINS_PER_LOGIT
    old, new = (
        np.bincount(np.searchsorted(edges, h.logit, "right"), h.rows / h.size, len(edges) + 1)
        for h in (reference, recent)
    )
    half_a_row = 0.5 / min(reference.size, recent.size)
    return float((new - old) @ np.log((new + half_a_row) / (old + half_a_row)))


def implied_base_rate(log_odds: Floats, rows: Floats, reference: float) -> float:
    """The fixed point of the EM of Saerens, Latinne and Decaestecker (2002).

    EM creeps where scores are weak. Its likelihood is concave in the rate, so bisection on the
    direction of an EM step finds the same point in a fixed time.
    """
    likelihood_ratio = log_odds - logit(np.clip(reference, 1e-9, 1.0 - 1e-9))
    low, high = -14.0, 14.0
    for _ in range(32):
        middle = (low + high) / 2.0
        # One row at the reference rate decides where the scores say nothing.
        rises = rows @ expit(likelihood_ratio + middle) + reference > (rows.sum() + 1) * expit(
            middle
        )
        low, high = (middle, high) if rises else (low, middle)
    return float(expit(low))
