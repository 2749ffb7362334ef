"""Log loss above that of the true probabilities, against refitting by the calendar."""

import itertools
from collections import Counter

import numpy as np

from benchmarks.quality.streams import CENTRE, CHANNELS, Stream, Truth, print_row, runs
from calwatch.engine.logodds import Floats, expit

WEEKS, ROWS = 156, 2000
CHANGES: dict[str, Truth] = {
    "quiet": lambda z, t, c: z,
    "step": lambda z, t, c: z + 0.5 * (t >= 52),
    "season": lambda z, t, c: z + 0.4 * np.sin(2 * np.pi * t / 52),
    "ramp": lambda z, t, c: z + 0.8 * np.clip((t - 52) / 78, 0, 1),
    "slope": lambda z, t, c: z - 0.35 * (z - CENTRE) * (t >= 52),
    "one segment": lambda z, t, c: z + 0.8 * (t >= 52) * (c == 1),
}
INTERVALS, WINDOWS = (1, 2, 4, 13, 26), (2, 4, 6, 8, 13, 26, 52)
Calendar = tuple[str, int, int]
"""Pooled or per segment; the weeks between refits; the weeks that each is fitted on."""


def report(random: np.random.Generator, effort: float) -> None:
    count = runs(4, effort)
    ours: dict[str, Floats] = {}
    calendars: dict[str, Counter[Calendar]] = {}
    for name, truth in CHANGES.items():
        ours[name], calendars[name] = np.zeros(3), Counter()
        for _ in range(count):
            stream = Stream.simulate(random, WEEKS, ROWS, 7, truth)
            replayed = stream.replay(segments=["channel"], repair_segments=["channel"])
            changes = len(replayed.periods_of("promoted", "rolled_back"))
            never = stream.regret(expit(stream.logit))
            ours[name] += [stream.regret(replayed.probability), changes, never]
            calendars[name].update(_calendar_regrets(stream))
    ours["all"], calendars["all"] = sum(ours.values()), sum(calendars.values(), Counter())
    best = min(calendars["all"], key=calendars["all"].__getitem__)

    print(f"\nRegret in nats over three years: mean of {count} runs")
    print_row("2,000 rows a week", ["calwatch", "its changes", "never repaired", "best calendar"])
    for name, figures in ours.items():
        print_row(name, (np.append(figures, calendars[name][best]) / count).round(1))
    scope, interval, window = best
    print(
        f"The best calendar refits Platt scaling {scope} every {interval} weeks on the last "
        f"{window}. calwatch's regret is {calendars['all'][best] / ours['all'][0]:.2f} times lower."
    )


def _calendar_regrets(stream: Stream) -> dict[Calendar, float]:
    """Works on bins of the score, as there are thousands of fits."""
    bins = np.rint((stream.logit - stream.logit.min()) * 8).astype(np.int64)
    shape = (WEEKS, len(CHANNELS), bins.max() + 1)
    cell = np.ravel_multi_index((stream.period, stream.channel, bins), shape)
    rows, positives, expected, logits = (
        np.bincount(cell, values, np.prod(shape)).reshape(shape)
        for values in (None, stream.outcome, expit(stream.truth), stream.logit)
    )
    z = logits / np.maximum(rows, 1)
    centres = stream.logit.min() + np.arange(shape[2]) / 8
    true = np.clip(expected / np.maximum(rows, 1), 1e-9, 1 - 1e-9)

    found = {}
    for scope, window in itertools.product(("pooled", "per segment"), WINDOWS):
        recent = (_trailing(counts, window, scope == "pooled") for counts in (rows, positives))
        intercept, slope = _platt(centres, *recent)
        for interval in INTERVALS:
            fitted = np.arange(WEEKS) // interval * interval - 1
            p = expit(intercept[fitted] + slope[fitted] * z)
            p = np.where((fitted >= window // 2)[:, None, None], p, expit(z))
            excess = true * np.log(true / p) + (1 - true) * np.log((1 - true) / (1 - p))
            found[scope, interval, window] = float((rows * excess).sum())
    return found


def _trailing(counts: Floats, window: int, pooled: bool) -> Floats:
    totals = np.cumsum(counts.sum(axis=1, keepdims=True) if pooled else counts, axis=0)
    return np.concatenate([totals[:window], totals[window:] - totals[:-window]])


def _platt(z: Floats, rows: Floats, positives: Floats) -> tuple[Floats, Floats]:
    """Logistic regressions along the last axis, all at once."""
    design = np.array([np.ones_like(z), z])
    fit = np.zeros((*rows.shape[:-1], 2)) + np.array([0.0, 1.0])
    for _ in range(8):
        p = expit(fit @ design)
        hessian = np.einsum("...k,ik,jk->...ij", rows * p * (1 - p), design, design)
        fit += np.linalg.solve(hessian, ((positives - rows * p) @ design.T)[..., None])[..., 0]
    return fit[..., :1], fit[..., 1:]
