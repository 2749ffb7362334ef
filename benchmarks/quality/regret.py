"""Log loss above that of the true probabilities, against calendar and online refits."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from benchmarks.quality import online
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
OTHER_CHANGES: dict[str, Truth] = {
    "two spells": lambda z, t, c: z + 0.7 * ((t >= 40) & (t < 53)) - 0.5 * ((t >= 100) & (t < 120)),
    "ten weeks of each year": lambda z, t, c: z + 0.7 * (t % 52 >= 42),
    "season of 30 weeks": lambda z, t, c: z + 0.4 * np.sin(2 * np.pi * t / 30),
    "season of 85 weeks": lambda z, t, c: z + 0.4 * np.sin(2 * np.pi * t / 85),
    "three segments": lambda z, t, c: (
        z + np.array([-0.6, 0.6, 0.5])[c] * (t >= np.array([40, 40, 100])[c])
    ),
}
"""Shapes that the filters' prior does not favour."""
WITH_SQUARE_SEASON = [name.replace("season", "ten weeks of each year") for name in CHANGES]
INTERVALS, WINDOWS = (1, 2, 4, 13, 26), (2, 4, 6, 8, 13, 26, 52)
Calendar = tuple[str, int, int]
"""Pooled or per segment; the weeks between refits; the weeks that each is fitted on."""


@dataclass(frozen=True)
class Regret:
    """Means over the runs of one change."""

    ours: float
    changes: float
    never_repaired: float
    calendars: dict[Calendar, float]
    online: dict[online.Setting, Floats]
    """Each one's regret and changes."""


def report(random: np.random.Generator, effort: float) -> None:
    count = runs(4, effort)
    found = {
        name: measure(random, truth, count) for name, truth in (CHANGES | OTHER_CHANGES).items()
    }
    print(f"\nRegret in nats over three years: mean of {count} runs")
    for names in (CHANGES, OTHER_CHANGES, WITH_SQUARE_SEASON, found):
        _table({name: found[name] for name in names})


def _table(found: dict[str, Regret]) -> None:
    best, changes = best_calendar(found.values()), sum(r.changes for r in found.values())
    peers = [best_online(found.values(), m, changes) for m in (online.PLATT, online.DYNAMIC)]
    rows = {
        name: [r.ours, r.changes, r.never_repaired, r.calendars[best]]
        + [r.online[peer][0] for peer in peers]
        for name, r in found.items()
    }
    total = np.sum(list(rows.values()), axis=0)
    heads = [
        "calwatch",
        "its changes",
        "never repaired",
        "best calendar",
        "online Platt",
        "dynamic",
    ]
    print()
    print_row("2,000 rows a week", heads)
    for name, figures in [*rows.items(), ("all", total)]:
        print_row(name, np.round(figures, 1))
    print_row("times calwatch's", ["", "", *(total[2:] / total[0]).round(2)])
    print("The best calendar refits Platt scaling {} every {} weeks on the last {}.".format(*best))
    for method, tuning, move in peers:
        free = best_online(found.values(), method, np.inf)
        regret, used = sum(r.online[free] for r in found.values())
        print(
            f"The best {method} with no more changes: {tuning}, moving by {move}. "
            f"With {used:.0f} changes its regret is {regret:.0f}."
        )


def measure(random: np.random.Generator, truth: Truth, count: int) -> Regret:
    totals, calendars, learners = np.zeros(3), Counter[Calendar](), defaultdict(float)
    for _ in range(count):
        stream = Stream.simulate(random, WEEKS, ROWS, 7, truth)
        replayed = stream.replay(segments=["channel"], repair_segments=["channel"])
        changes = len(replayed.periods_of("promoted", "rolled_back"))
        totals += [stream.regret(replayed.probability), changes, stream.regret(expit(stream.logit))]
        centres, *binned = _binned(stream)
        calendars.update(_calendar_regrets(centres, *binned))
        for setting, figures in online.regrets(*binned).items():
            learners[setting] += figures / count
    calendar_means = {key: total / count for key, total in calendars.items()}
    return Regret(*totals / count, calendar_means, dict(learners))


def best_online(regrets: Collection[Regret], method: str, most_changes: float) -> online.Setting:
    settings = (each for each in next(iter(regrets)).online if each[0] == method)
    totals = {each: sum(regret.online[each] for regret in regrets) for each in settings}
    return min(totals, key=lambda each: (totals[each][1] > most_changes, totals[each][0]))


def best_calendar(regrets: Collection[Regret]) -> Calendar:
    calendars = next(iter(regrets)).calendars
    return min(calendars, key=lambda key: sum(regret.calendars[key] for regret in regrets))


def _binned(stream: Stream) -> tuple[Floats, ...]:
    """The peers work on bins of the score, as there are thousands of fits."""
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
    return centres, z, rows, positives, true


def _calendar_regrets(
    centres: Floats, z: Floats, rows: Floats, positives: Floats, true: Floats
) -> dict[Calendar, float]:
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
