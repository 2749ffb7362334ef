"""What the scores alone suggest, before any label."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats, expit, logit
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.outcomes import deciles
from calwatch.engine.stored import StoredFloats

FEWEST_ROWS = 100
"""In each of two histograms, for a comparison: ten in a tenth."""
_BINS_PER_LOGIT = 4
"""Enough to tell tenths apart, and few enough to store."""
_REACH, _RATE_REACH, _HALVINGS = 17.0, 14.0, 32
"""Log-odds that hold every score, and every base rate; the halvings find one to 8 decimals."""
_FADED = 0.01
"""Rows. A bin that has faded below this is dropped."""
_CHANCE = 27.9
"""The 99.9th percentile of chi-square on nine degrees of freedom."""
_ORDINARY_MOVE = 0.03
"""Log-odds by which scores move with the mix of customers alone. The interval allows for it."""
_WIDEST = 1.0
"""The widest interval, in log-odds, that still says something of the base rate."""
NEGLIGIBLE_PSI = 0.005
"""That of a move by 0.07 standard deviations, which only a huge sample would notice."""


@dataclass(frozen=True)
class Histogram:
    """Rows by their raw log-odds, with each bin at its rows' mean."""

    logit: StoredFloats = field(default_factory=lambda: np.zeros(0))
    rows: StoredFloats = field(default_factory=lambda: np.zeros(0))

    @property
    def size(self) -> float:
        return float(self.rows.sum())

    def plus(self, logits: Floats, rows: Floats, kept: float = 1.0) -> Self:
        logits, rows = np.append(self.logit, logits), np.append(self.rows * kept, rows)
        bins = np.floor((logits + _REACH) * _BINS_PER_LOGIT).astype(np.int64)
        totals, sums = np.bincount(bins, rows), np.bincount(bins, rows * logits)
        used = totals > _FADED
        return type(self)(sums[used] / totals[used], totals[used].astype(np.float64))

    def mean(self, values: Floats) -> float:
        return float(self.rows @ values) / self.size


@dataclass(frozen=True)
class ScoreShift:
    mean_logit_change: float
    psi: float
    chance_psi: float
    """What samples of these sizes exceed one time in a thousand with no shift at all."""
    shifted: bool
    """Whether the PSI is beyond chance, and large enough to matter."""
    reference_base_rate: float
    implied_base_rate: float | None
    """None where the scores cannot tell, or a change of base rate does not explain their shift."""
    implied_interval: tuple[float, float] | None


def shift(reference: Histogram, recent: Histogram, calibrator: Calibrator) -> ScoreShift:
    before, log_odds = expit(calibrator.curve(reference.logit)), calibrator.curve(recent.logit)
    rate, chance = reference.mean(before), 1.0 / reference.size + 1.0 / recent.size
    spread = np.sqrt(recent.mean((log_odds - recent.mean(log_odds)) ** 2))
    doubt = _ORDINARY_MOVE + Z95 * spread * np.sqrt(chance)
    low, implied, high = (
        implied_base_rate(log_odds + by, recent.rows, rate) for by in (-doubt, 0, doubt)
    )
    odds = implied / rate * before + (1 - implied) / (1 - rate) * (1 - before)
    misfit = stability_index(Histogram(reference.logit, reference.rows * odds), recent)
    told = logit(high) - logit(low) < _WIDEST and misfit < max(_CHANCE * chance, NEGLIGIBLE_PSI)
    psi = stability_index(reference, recent)
    return ScoreShift(
        recent.mean(recent.logit) - reference.mean(reference.logit),
        psi,
        _CHANCE * chance,
        psi > max(_CHANCE * chance, NEGLIGIBLE_PSI),
        rate,
        implied if told else None,
        (low, high) if told else None,
    )


def stability_index(reference: Histogram, recent: Histogram) -> float:
    """PSI over the reference's tenths, as nearly as the bins allow."""
    cuts, _ = deciles(reference.logit, reference.rows)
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
    low, high = -_RATE_REACH, _RATE_REACH
    for _ in range(_HALVINGS):
        middle = (low + high) / 2.0
        # One row at the reference rate decides where the scores say nothing.
        rises = rows @ expit(likelihood_ratio + middle) + reference > (rows.sum() + 1) * expit(
            middle
        )
        low, high = (middle, high) if rises else (low, middle)
    return float(expit(low))
