"""Passing errors, which no number of rows averages away and no repair should chase."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from calwatch.engine.drift.directions import Basis, Direction
from calwatch.engine.drift.likelihood import likeliest_shock, residuals
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Sums

_VARIANCES = np.array([0.0, 0.05, 0.1, 0.15, 0.22, 0.32, 0.45, 0.65, 1.0]) ** 2
_PRIOR = np.array([0.6] + [0.05] * 8)


@dataclass(frozen=True)
class Shocks:
    """Variances of the log-odds per period, as they count in a long average."""

    shared: float = 0.0
    own: Mapping[str, float] = field(default_factory=dict)
    """By family of directions: what a segment or a shape suffers beyond the shared shock."""

    def of(self, directions: Sequence[Direction]) -> Floats:
        return np.array([self.own.get(direction.family, 0.0) for direction in directions])


@dataclass(frozen=True)
class Contrasts:
    """Learns each family's own shocks from how its errors differ between nearby periods.

    A lasting error cancels in a difference, so drift is not mistaken for shocks.
    """

    weights: Mapping[str, Floats] = field(default_factory=dict)
    recent: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By direction: a running mean of its readings, and that mean's sampling variance."""

    def variances(self) -> dict[str, float]:
        return {
            family: _LONG_RUN * float(_VARIANCES[np.searchsorted(np.cumsum(weights), 0.5)])
            for family, weights in self.weights.items()
        }

    def observe(self, sums: Sums, log_odds: Floats, basis: Basis, per_year: float) -> "Contrasts":
        surplus, information = residuals(sums, log_odds + likeliest_shock(sums, log_odds, 4.0))
        within = basis.totals(information, 2) - basis.totals(information) ** 2 / information.sum()
        scores = basis.totals(surplus)
        recent: dict[str, tuple[float, float]] = {}
        differences: dict[str, list[tuple[float, float]]] = {}
        for i in np.flatnonzero(within > 2.0).tolist():  # With less, a reading is far from normal.
            direction = basis.directions[i]
            if direction.kind not in ("segment", "slope"):
                continue
            reading, variance = float(scores[i] / within[i]), float(1.0 / within[i])
            if before := self.recent.get(direction.key):
                difference = (reading - before[0], variance + before[1])
                differences.setdefault(direction.family, []).append(difference)
                reading, variance = (reading + before[0]) / 2.0, (variance + before[1]) / 4.0
            recent[direction.key] = (reading, variance)
        weights = dict(self.weights)
        for family, seen in differences.items():
            weights[family] = _weigh(weights.get(family, _PRIOR), np.array(seen), per_year)
        return Contrasts(weights, recent)


_LONG_RUN = 2.0
"""Own shocks are taken to linger a little, as a correlation of 1/3 would make them."""


def _weigh(weights: Floats, differences: Floats, per_year: float) -> Floats:
    # A running mean that halves each period keeps a third of a shock's variance.
    spread = differences[:, 1:] + _VARIANCES * 4.0 / 3.0
    usual, jump = (-0.5 * (np.log(s) + differences[:, :1] ** 2 / s) for s in (spread, spread + 0.5))
    # One segment's change shows in every contrast of its column, so they are not independent.
    fit = np.logaddexp(usual, jump + np.log(0.03)).sum(axis=0) / np.sqrt(2.0 * len(differences))
    forget = min(0.1 / per_year, 0.5)
    updated = ((1.0 - forget) * weights + forget * _PRIOR) * np.exp(fit - fit.max())
    return np.asarray(updated / updated.sum())
