"""The user's own limits on ECE and the base-rate gap."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.period import Period
from calwatch.engine.logodds import expit

_CLEAR = 0.8
"""A figure must fall below this share of its limit to count as recovered."""


@dataclass(frozen=True)
class Reading:
    name: str
    value: float
    limit: float
    rows: int
    first_period: int

    @property
    def share(self) -> float:
        return abs(self.value) / max(self.limit, 1e-12)


def worst(now: Period, calibrator: Calibrator, changed: int | None) -> Reading | None:
    """The figure nearest to its limit, on the fewest whole periods that have enough rows."""
    limits = now.policy.limits
    if limits is None:
        return None
    parts, count = [], 0.0
    for period in reversed(now.seen if changed is None else now.since(changed + 1)):
        sums = now.evidence(period)
        parts.append([calibrator.log_odds(sums.logit, sums.columns), sums.rows, sums.positives])
        count += sums.rows.sum()
        if count >= max(limits.min_rows, 1):
            break
    else:
        return None
    log_odds, rows, positives = np.concatenate(parts, axis=1)
    surplus = positives - rows * expit(log_odds)
    edges = np.quantile(log_odds, np.arange(1, 10) / 10, weights=rows, method="inverted_cdf")
    by_bucket = np.bincount(np.searchsorted(edges, log_odds, side="right"), surplus)
    figures = [
        ("base_rate_gap", surplus.sum(), limits.base_rate_gap),
        ("ece", np.abs(by_bucket).sum(), limits.ece),
    ]
    readings = [
        Reading(name, float(total / count), limit, int(count), period)
        for name, total, limit in figures
        if limit is not None
    ]
    return max(readings, key=lambda reading: reading.share, default=None)


def recovery(now: Period, calibrator: Calibrator, changed: int | None) -> float:
    """How far this period goes towards ending a breach: 1 is all the way."""
    if now.policy.limits is None:
        return 1.0
    reading = worst(now, calibrator, changed)
    if reading is None:
        return 0.0
    if reading.share > 1.0:
        return -1.0
    # Windows overlap when one period has too few rows, and then say less that is new.
    fresh = float(now.sums.rows.sum()) / reading.rows
    return fresh * (0.34 if reading.share < _CLEAR else 0.125)
