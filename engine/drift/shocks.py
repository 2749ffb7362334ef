"""Passing errors, which no number of rows averages away and no repair should chase."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from calwatch.engine.drift.directions import Basis, Direction
from calwatch.engine.drift.likelihood import likeliest_shock, residuals
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Sums

_VARIANCES = np.array([0.0, 0.05, 0.1, 0.15, 0.22, 0.32, 0.45, 0.65, 1.0]) ** 2
_IF_CALM = np.array([0.6] + [0.05] * 8)
_FLAT = np.full(len(_VARIANCES), 1.0 / len(_VARIANCES))
_LINGER = 2.0
"""Own shocks are taken to linger at least as a correlation of 1/3 would make them."""


@dataclass(frozen=True)
class Shocks:
    """Variances of the log-odds per period, as they count in a long average."""

    shared: float = 0.0
    own: Mapping[str, float] = field(default_factory=dict)
    """By family of directions: what a segment or a shape suffers beyond the shared shock."""

    @property
    def largest_own(self) -> float:
        return max(self.own.values(), default=0.0)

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

    def shocks(self, size: float, shared: float, families: Iterable[str]) -> Shocks:
        """Given the shared shocks' standard deviation and long-run variance.

        Where those are large, a family's own are expected too, and are taken to linger as long.
        Small ones tell nothing of that: they may be one segment's step, seen from above.
        """
        unlike = np.log((np.sqrt(_VARIANCES) + 0.05) / (size / 2.0 + 0.05))
        prior = np.exp(-0.8 * unlike**2) + 0.02 if size else _IF_CALM
        linger = max(shared / size**2 if size > 0.2 else 0.0, _LINGER)
        own = {}
        for family in families:
            weights = np.cumsum(prior * self.weights.get(family, _FLAT))
            own[family] = linger * float(_VARIANCES[np.searchsorted(weights, weights[-1] / 2.0)])
        return Shocks(shared, own)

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
            weights[family] = _weigh(weights.get(family, _FLAT), np.array(seen), per_year)
        return Contrasts(weights, recent)


def _weigh(weights: Floats, differences: Floats, per_year: float) -> Floats:
    # A running mean that halves each period keeps a third of a shock's variance.
    spread = differences[:, 1:] + _VARIANCES * 4.0 / 3.0
    usual, jump = (-0.5 * (np.log(s) + differences[:, :1] ** 2 / s) for s in (spread, spread + 0.5))
    # One segment's change shows in every contrast of its column, so they are not independent.
    fit = np.logaddexp(usual, jump + np.log(0.03)).sum(axis=0) / np.sqrt(2.0 * len(differences))
    forget = min(0.1 / per_year, 0.5)
    updated = ((1.0 - forget) * weights + forget * _FLAT) * np.exp(fit - fit.max())
    return np.asarray(updated / updated.sum())
