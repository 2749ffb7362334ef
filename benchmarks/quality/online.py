"""Recalibrators that learn every week, each in many settings, all run at once.

Both take a Newton step on each week's rows, and differ in how firmly they hold their past:

- Online Platt scaling (Gupta and Ramdas, 2023) is the online Newton step, by the week.
- A dynamic logistic regression is a Kalman filter whose coefficients walk at random.

To change less often, each publishes its fit only when that has moved by some log-odds.
"""

import itertools

import numpy as np

from benchmarks.quality.streams import CENTRE
from calwatch.engine.logodds import Floats, expit

PLATT, DYNAMIC = "online Platt", "dynamic logistic"
GAMMAS = (0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)
STEPS = (0.02, 0.04, 0.07, 0.12, 0.2)
"""The standard deviation of the intercept's weekly step."""
OTHER_STEPS = (0.0, 0.01, 0.025, 0.06)
"""The same for the slope, and for each channel's own intercept."""
LEAST_MOVES = (0.0, 0.05, 0.08, 0.11, 0.14, 0.17, 0.2, 0.24, 0.28, 0.33, 0.4, 0.5)
_FIRST_VARIANCE, _FIXED = 0.01, 1e-10

Setting = tuple[str, str, float]
"""The method, its tuning in words, and the least move that it publishes."""


def regrets(z: Floats, rows: Floats, positives: Floats, true: Floats) -> dict[Setting, Floats]:
    """Each setting's regret and changes. The arrays are by week, channel and bin of the score."""
    weeks, channels, _ = z.shape
    # Shared and then each channel's own: the intercepts, and after them the slopes.
    groups = np.vstack([np.ones(channels), np.eye(channels)])[:, :, None]
    names, gammas, variances = zip(*_tunings(channels), strict=True)
    gamma, walk = np.array(gammas)[:, None, None], np.array([np.diag(v) for v in variances])
    fits, platt = np.zeros(walk.shape[:2]), gamma > 0.0
    first = np.where(np.array(variances) > 0.0, _FIRST_VARIANCE, _FIXED)
    precision = np.array([np.diag(1.0 / each) for each in first])
    published = np.zeros((len(LEAST_MOVES), *fits.shape))
    totals = np.zeros((2, *published.shape[:2]))
    for week in range(weeks):
        design = np.vstack([groups + 0.0 * z[week], groups * (z[week] - CENTRE)])
        design = design.reshape(len(design), -1)
        x, n, y, t = (each[week].ravel() for each in (z, rows, positives, true))
        served = expit(x + published @ design).clip(1e-9, 1.0 - 1e-9)
        totals[0] += (t * np.log(t / served) + (1 - t) * np.log((1 - t) / (1 - served))) @ n

        p = expit(x + fits @ design)
        curvature = (design * (n * p * (1.0 - p))[:, None]) @ design.T
        gradients = (design * (y * (1.0 - p) ** 2 + (n - y) * p**2)[:, None]) @ design.T
        covariance = np.linalg.inv(precision + curvature)
        fits = fits + (covariance @ ((y - n * p) @ design.T)[..., None])[..., 0]
        precision = np.where(platt, precision + gamma * gradients, np.linalg.inv(covariance + walk))

        apart = fits - published
        squared = np.einsum("mfi,fij,mfj->mf", apart, curvature, apart) / curvature[:, 0, 0]
        changes = squared > np.square(LEAST_MOVES)[:, None]
        published = np.where(changes[..., None], fits, published)
        totals[1] += changes
    settings = itertools.product(enumerate(LEAST_MOVES), enumerate(names))
    return {(*name, move): totals[:, m, f] for (m, move), (f, name) in settings}


def _tunings(channels: int) -> list[tuple[tuple[str, str], float, list[float]]]:
    """Each one's name, its gamma, and the coefficients' variances: 0 for those that it lacks."""
    scopes = {"pooled": [1.0] + [0.0] * channels, "per segment": [0.0] + [1.0] * channels}
    platt = [
        ((PLATT, f"{scope}, gamma {gamma}"), gamma, 2 * used)
        for (scope, used), gamma in itertools.product(scopes.items(), GAMMAS)
    ]
    dynamic = [
        (
            (DYNAMIC, f"steps of {step} and {other}"),
            0.0,
            [step**2] + [other**2] * (channels + 1) + [0.0] * channels,
        )
        for step, other in itertools.product(STEPS, OTHER_STEPS)
    ]
    return platt + dynamic
