"""Passing errors, which no number of rows averages away and no repair should chase."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from calwatch.engine.drift.directions import Basis, Direction
from calwatch.engine.drift.level import FORGETTING
from calwatch.engine.drift.likelihood import likeliest_shock, residuals
from calwatch.engine.logodds import Floats
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.stored import StoredFloats

_VARIANCES = np.array([0.0, 0.05, 0.1, 0.15, 0.22, 0.32, 0.45, 0.65, 1.0]) ** 2  # Of own shocks.
_FLAT = np.full(len(_VARIANCES), 1.0 / len(_VARIANCES))
_IF_CALM = np.array([0.6] + [0.05] * 8)  # Their prior with no shared shocks: likely none.
_LEAST_PRIOR = 0.02  # Of any size otherwise, when about half the shared size is likeliest.
_SMALLEST = 0.05  # Log-odds. Sizes are compared as ratios, with this added so that 0 has one.
_LINGER = 2.0  # Times their variance: as in a long average of shocks with a correlation of 1/3.
_LARGE = 0.2  # Log-odds. Smaller shared shocks may be one segment's step, seen from above.
_LEAST_INFORMATION = 2.0  # Of a reading. With less it is far from normal.
_JUMP_CHANCE, _JUMP_VARIANCE = 0.03, 0.5  # Per reading, and squared log-odds: a lasting change.
_ANY_OFFSET = 4.0  # Squared log-odds: a prior so wide that a period's whole offset is taken out.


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

    weights: Mapping[str, StoredFloats] = field(default_factory=dict)
    recent: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By direction: a running mean of its readings, and that mean's sampling variance."""

    def shocks(self, size: float, shared: float, families: Iterable[str]) -> Shocks:
        """Given the shared shocks' standard deviation and long-run variance.

        Where those are large, a family's own are expected too, and are taken to linger as long.
        """
        unlike = np.log((np.sqrt(_VARIANCES) + _SMALLEST) / (size / 2.0 + _SMALLEST))
        prior = np.exp(-(unlike**2)) + _LEAST_PRIOR if size else _IF_CALM
        linger = max(shared / size**2 if size > _LARGE else 0.0, _LINGER)
        own = {}
        for family in families:
            weights = np.cumsum(prior * self.weights.get(family, _FLAT))
            own[family] = linger * float(_VARIANCES[np.searchsorted(weights, weights[-1] / 2.0)])
        return Shocks(shared, own)

    def observe(
        self, sums: Outcomes, log_odds: Floats, basis: Basis, per_year: float
    ) -> "Contrasts":
        offset = likeliest_shock(sums, log_odds, _ANY_OFFSET)
        surplus, information = residuals(sums, log_odds + offset)
        within = basis.totals(information, 2) - basis.totals(information) ** 2 / information.sum()
        scores = basis.totals(surplus)
        recent: dict[str, tuple[float, float]] = {}
        differences: dict[str, list[tuple[float, float]]] = {}
        for i in np.flatnonzero(within > _LEAST_INFORMATION).tolist():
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
    spreads = np.array([spread, spread + _JUMP_VARIANCE])
    usual, jump = -0.5 * (np.log(spreads) + differences[:, :1] ** 2 / spreads)
    # One segment's change shows in every contrast of its column, so they are not independent.
    fit = np.logaddexp(usual, jump + np.log(_JUMP_CHANCE)).sum(axis=0)
    fit /= np.sqrt(2.0 * len(differences))
    forget = min(FORGETTING / per_year, 1.0)
    updated = ((1.0 - forget) * weights + forget * _FLAT) * np.exp(fit - fit.max())
    return np.asarray(updated / updated.sum())
