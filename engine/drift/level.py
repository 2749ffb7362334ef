"""How the overall error behaves over time: passing shocks, jumps, trends and seasons.

Each period gives one noisy reading of the offset between outcomes and probabilities. A bank of
Kalman filters explains those readings, one filter for each pair of a kind of shock and a kind of
lasting movement. Their weights say how large the shocks are; their states forecast the offset.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from calwatch.engine.drift.likelihood import likeliest_shock, residuals
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Sums

# A filter's state is (level, swing, pace of the swing, shock); a reading sees all but the pace.
_SEEN = np.array([1.0, 1.0, 0.0, 1.0])
_LASTING = np.array([1.0, 1.0, 0.0, 0.0])

_CALM_PRIOR = 0.3
_SHOCK_SIZES = (0.1, 0.16, 0.25, 0.38, 0.6, 1.0)
_SHOCK_DAYS = (0.0, 1.0, 2.5, 7.0)  # How long a shock takes to fade to 1/e.
_SURPRISE = 0.5  # The variance of a jump, and of a period that is far off.
_OUTLIER_CHANCE = 0.01
_CAUTION = 0.75


@dataclass(frozen=True)
class _Movement:
    prior: float
    wander: float = 0.0
    """The variance that the level gains in a year."""
    bend: float = 0.0
    """The variance that the pace gains in a year."""
    cycles: float = 0.0
    """Seasons in a year."""


_MOVEMENTS = (
    _Movement(0.8),
    _Movement(0.04, wander=0.5),
    _Movement(0.06, bend=0.3),
    _Movement(0.03, bend=20.0),
    _Movement(0.05, bend=0.5, cycles=1.0),
    _Movement(0.02, bend=2.0, cycles=2.0),
)
_SHOCKS = [(0.0, 0.0), *itertools.product(_SHOCK_SIZES, _SHOCK_DAYS)]
_PRIOR = np.outer(
    [_CALM_PRIOR] + [(1.0 - _CALM_PRIOR) / (len(_SHOCKS) - 1)] * (len(_SHOCKS) - 1),
    [movement.prior for movement in _MOVEMENTS],
).ravel()
_SIZE, _DAYS = np.repeat(_SHOCKS, len(_MOVEMENTS), axis=0).T


@dataclass(frozen=True)
class Level:
    weights: Floats
    means: Floats
    covariances: Floats
    period: int | None = None

    @classmethod
    def unknown(cls) -> "Level":
        variances = [
            (0.01, 0.05 * bool(m.cycles), m.bend + 0.05 * (math.tau * m.cycles) ** 2, size**2)
            for (size, _), m in itertools.product(_SHOCKS, _MOVEMENTS)
        ]
        return cls(_PRIOR, np.zeros((len(_PRIOR), 4)), np.array(variances)[:, None] * np.eye(4))

    @property
    def moving(self) -> bool:
        """Whether the offset drifts on, as opposed to standing still between jumps."""
        return bool(self.weights[:: len(_MOVEMENTS)].sum() < 0.3)

    def shock(self, periods_per_year: float) -> tuple[float, float]:
        """The shocks' standard deviation, and their variance per period in a long average.

        Either there are probably none worth the name, or this errs on the large side.
        """
        kept = _kept(1.0 / periods_per_year)
        long_run = _SIZE**2 * (1.0 + kept) / (1.0 - kept)
        order = np.argsort(long_run, kind="stable")
        calm = float(self.weights[_SIZE == 0.0].sum())
        quantile = _CAUTION - (_CAUTION - 0.4) * min(calm / _CALM_PRIOR, 1.0) * (calm > _CALM_PRIOR)
        chosen = order[np.searchsorted(np.cumsum(self.weights[order]), quantile)]
        return float(_SIZE[chosen]), float(long_run[chosen])

    def forecast(self, periods: int, periods_per_year: float) -> float:
        """The lasting part of the offset, this many periods on."""
        transition, _ = _dynamics(periods / periods_per_year)
        return float(self.weights @ ((_LASTING @ transition) * self.means).sum(axis=1))

    def less(self, offset: float) -> "Level":
        """The same knowledge about probabilities that were moved by `offset`."""
        return replace(self, means=self.means - [offset, 0.0, 0.0, 0.0])

    def observe(self, period: int, sums: Sums, log_odds: Floats, per_year: float) -> "Level":
        years = (1 if self.period is None else period - self.period) / per_year
        transition, noise = _dynamics(years)
        means = (transition @ self.means[:, :, None])[:, :, 0]
        covariances = transition @ self.covariances @ transition.transpose(0, 2, 1) + noise
        reading, variance = _read(sums, log_odds, float(self.weights @ means @ _SEEN))

        # Three accounts of the reading: as usual, a period far off, a jump of the level.
        jump = min(years, 0.1)
        chances = np.array([1.0 - _OUTLIER_CHANCE - jump, _OUTLIER_CHANCE, jump])
        links = np.repeat((covariances @ _SEEN)[:, None], 3, axis=1)
        spreads = links @ _SEEN + variance + [0.0, _SURPRISE, _SURPRISE]
        links[:, 2, 0] += _SURPRISE
        errors = (reading - means @ _SEEN)[:, None]
        fits = np.log(chances) - 0.5 * (np.log(spreads) + errors**2 / spreads)
        best = fits.max(axis=1)
        accounts = np.exp(fits - best[:, None])
        likelihood = accounts.sum(axis=1) * np.exp(best - best.max())
        accounts /= accounts.sum(axis=1, keepdims=True)

        # Merge the accounts into one normal distribution with the same mean and covariance.
        step = ((accounts * errors / spreads)[:, :, None] * links).sum(axis=1)
        scale = accounts * ((errors / spreads) ** 2 - 1.0 / spreads)
        covariances += (links * scale[:, :, None]).transpose(0, 2, 1) @ links
        covariances -= step[:, :, None] * step[:, None, :]
        covariances[:, 0, 0] += accounts[:, 2] * _SURPRISE

        forget = min(0.1 * years, 0.5)  # A stream may change its character.
        weights = ((1.0 - forget) * self.weights + forget * _PRIOR) * likelihood
        symmetric = (covariances + covariances.transpose(0, 2, 1)) / 2.0
        return Level(weights / weights.sum(), means + step, symmetric, period)


def _read(sums: Sums, log_odds: Floats, expected: float) -> tuple[float, float]:
    """A period's offset and its sampling variance; finite even with no positives at all."""
    near = expected + likeliest_shock(sums, log_odds + expected, 0.1)
    surplus, information = residuals(sums, log_odds + near)
    total = float(information.sum()) + 1e-3
    return near + float(surplus.sum()) / total, 1.0 / total + 1e-6


def _kept(years: float) -> Floats:
    """The share of a shock that is left after this long."""
    return np.asarray(np.exp(-years * 365.25 / np.maximum(_DAYS, 1e-9)))


@lru_cache(maxsize=64)
def _dynamics(years: float) -> tuple[Floats, Floats]:
    """Every filter's transition matrix and process noise over this long."""
    transition, noise = np.zeros((2, len(_MOVEMENTS), 4, 4))
    for i, movement in enumerate(_MOVEMENTS):
        rate = math.tau * movement.cycles
        cos, sin = math.cos(rate * years), math.sin(rate * years)
        transition[i, 0, 0] = 1.0
        transition[i, 1:3, 1:3] = [[cos, sin / rate if rate else years], [-rate * sin, cos]]
        noise[i, 0, 0] = movement.wander * years
        noise[i, 2, 2] = movement.bend * years
    transition, noise = (np.tile(each, (len(_SHOCKS), 1, 1)) for each in (transition, noise))
    transition[:, 3, 3] = _kept(years)
    noise[:, 3, 3] = _SIZE**2 * (1.0 - _kept(years) ** 2)
    return transition, noise
