"""The figures of each group of ranked outcomes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from calwatch.engine.logodds import Floats, Ints, logit
from calwatch.engine.measures import variance
from calwatch.engine.measures.intervals import Z95, wilson
from calwatch.engine.measures.line import Design, fit
from calwatch.engine.measures.ranked import Ranked, blocks
from calwatch.engine.outcomes import SCORE_FLOOR

BUCKETS = 10

_QUANTILES = np.linspace(0.0, 1.0, BUCKETS + 1)
EPSILON = float(np.finfo(np.float64).eps)  # scikit-learn's clip for log loss
FARTHEST = float(-logit(SCORE_FLOOR))
"""Log-odds are held within this of 0, as they are in roll-ups."""
_ROUNDING = 1e-10
"""A share of all pairs that is under this is none: sums of weights are rounded."""


class Bucket(NamedTuple):
    """The rows with low <= probability < high; the last bucket includes its upper edge."""

    low: float
    high: float
    n: int
    positives: int
    mean_probability: float | None
    observed_rate: float | None
    observed_low: float | None
    observed_high: float | None


@dataclass(frozen=True)
class Figures:
    """An undefined figure is None. Each low and high bounds a 95% interval.

    `n` and `positives` count the rows that were logged. All else follows their sample weights.
    """

    n: int = 0
    positives: int = 0
    mean_probability: float | None = None
    observed_rate: float | None = None
    observed_low: float | None = None
    observed_high: float | None = None
    gap: float | None = None
    """The observed rate less the mean probability."""
    ece: float | None = None
    brier: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    intercept: float | None = None
    """The log-odds to add to every probability for their mean to be right."""
    intercept_low: float | None = None
    intercept_high: float | None = None
    slope: float | None = None
    """Under 1, the probabilities are too extreme; over 1, too timid."""
    slope_low: float | None = None
    slope_high: float | None = None
    information: float = 0.0
    """One over the intercept's variance, if the probabilities are true."""
    buckets: tuple[Bucket, ...] = ()
    weight: float | None = None
    """The sum of the weights. This and the next two are None for plain, independent rows."""
    effective_n: float | None = None
    """Kish's effective sample size, divided by what shared subjects do to the variance."""
    equivalent_n: float | None = None
    """The plain rows that would have as much information. Over `n` where negatives are sampled."""

    def to_dict(self) -> dict[str, object]:
        return {**vars(self), "buckets": [bucket._asdict() for bucket in self.buckets]}


def figures(ranked: Ranked) -> list[Figures]:
    edges, cuts = _quantile_cuts(ranked)
    z = np.empty(len(ranked.probability))
    by_bucket = _totals(ranked, cuts, z)
    totals = by_bucket[:9].sum(axis=2)
    n, positives, expected, information, squares, loss, ranks, ties, moment = totals
    negatives = n - positives
    # Pairs of a positive and a negative in the right order; `ranks` took in earlier groups too.
    right = ranks - ties - positives * (np.cumsum(negatives) - negatives)
    wrong = positives * negatives - right - ties
    with np.errstate(all="ignore"):
        design = Design(z, ranked.rows, ranked.bounds)
        guess = np.nan_to_num(logit(positives / n) - logit(expected / n), posinf=0.0, neginf=0.0)
        guess = np.clip(guess, -FARTHEST, FARTHEST)
        intercept = fit(design, positives[None], guess, (positives > 0) & (negatives > 0))
        # No finite slope fits outcomes that the scores separate.
        overlap = np.minimum(right, wrong) > _ROUNDING * positives * negatives
        slope = fit(design, np.array([positives, moment]), intercept[0], overlap & (negatives > 0))
        effects = _effects(ranked, cuts, z, intercept[0], by_bucket)
        counts = np.array([effects.count, effects.events])
        columns = _plain(
            *_rates(counts.sum(axis=2), totals, effects.rate),
            (positives - expected) / n,
            np.abs(by_bucket[1] - by_bucket[2]).sum(axis=1) / n,
            squares / n,
            loss / n,
            (right + ties / 2) / (positives * negatives),
            *_with_interval(intercept[0], intercept[1] * np.sqrt(effects.intercept)),
            *_with_interval(slope[0], slope[1] * np.sqrt(effects.slope)),
            information / effects.intercept,
        )
        buckets = _plain(edges[:, :-1], edges[:, 1:], *_rates(counts, by_bucket, effects.bucket))
    flat = list(map(Bucket._make, zip(*buckets, strict=True)))
    grouped = [tuple(flat[i : i + BUCKETS]) for i in range(0, len(flat), BUCKETS)]
    sizes = [] if ranked.sample is None else _plain(n, effects.effective_n, n / effects.intercept)
    return list(map(Figures, *columns, grouped, *sizes))


def _effects(
    ranked: Ranked, cuts: Ints, z: Floats, intercept: Floats, by_bucket: Floats
) -> variance.Effects:
    if ranked.sample is None:
        one = np.ones(len(cuts))
        return variance.Effects(by_bucket[0], by_bucket[1], one[:, None], one, one, one, one)
    bounds, (information, moment) = np.append(cuts, len(z)), by_bucket[[3, 9]].sum(axis=2)
    if ranked.firsts is not None:
        bounds, z = ranked.firsts[bounds], np.repeat(z, np.diff(ranked.firsts))
    sample, centre = replace(ranked.sample, raw=z, scale="logit"), moment / information
    return variance.of_figures(sample, ranked.weighting, bounds, intercept, centre)


def _quantile_cuts(ranked: Ranked) -> tuple[Floats, Ints]:
    """Each group's bucket edges, to the bit as `numpy.quantile` has them, and first entries.

    Weighted rows count as so many repeats of the lightest one.
    """
    through = np.cumsum(ranked.rows, dtype=np.float64)
    unit = ranked.weighting.lightest
    ends = np.rint(through[ranked.bounds[1:] - 1, None] / unit)
    before = np.vstack([[0], ends[:-1]])
    place = np.maximum(ends - before - 1, 0) * _QUANTILES
    rank, part = before + place.astype(np.int64), place - np.floor(place)
    below, above = (
        np.clip(
            through.searchsorted((at + 0.5) * unit),
            ranked.bounds[:-1, None],
            ranked.bounds[1:, None] - 1,
        )
        for at in (rank, rank + 1)
    )
    below[:, 0] = ranked.bounds[:-1]
    a, b = ranked.probability[below], ranked.probability[above]
    edges = np.where(part < 0.5, a + (b - a) * part, b - (b - a) * (1 - part))
    return edges, np.where(edges <= a, below, above)[:, :-1]


def _totals(ranked: Ranked, cuts: Ints, z: Floats) -> Floats:
    """Ten sums by group and bucket, in one pass. Fills `z` with the entries' log-odds."""
    bounds = np.append(cuts, len(z))
    filled = bounds[1:] > bounds[:-1]
    sums, seen = np.zeros((10, filled.sum())), 0.0
    for block in blocks(np.append(bounds[:-1][filled], len(z))):
        p = ranked.probability[block.entries]
        n, good = (x[block.entries].astype(np.float64) for x in (ranked.rows, ranked.positives))
        q, bad, expected = 1.0 - p, n - good, n * p
        log_p, log_q = (np.log(np.clip(x, EPSILON, 1 - EPSILON)) for x in (p, q))
        log_odds = np.clip(log_p - log_q, -FARTHEST, FARTHEST, out=z[block.entries])
        outranked = np.cumsum(bad) + seen
        seen = outranked[-1]
        block.add(
            sums,
            n,
            good,
            expected,
            information := expected * q,
            good * q * q + bad * p * p,
            -(good * log_p + bad * log_q),
            good * outranked,
            good * bad,
            good * log_odds,
            information * log_odds,
        )
    totals = np.zeros((len(sums), cuts.size))
    totals[:, filled] = sums
    return totals.reshape(len(sums), *cuts.shape)


def _rates(counts: Floats, totals: Floats, effect: Floats) -> list[Floats | Ints]:
    (n, positives, expected), logged = totals[:3], np.rint(counts).astype(np.int64)
    return [*logged, expected / n, positives / n, *wilson(positives / effect, n / effect)]


def _with_interval(value: Floats, error: Floats) -> list[Floats]:
    return [value, value - Z95 * error, value + Z95 * error]


def _plain(*arrays: Floats | Ints) -> list[list[Any]]:
    """Python's numbers, with None for what is not finite."""
    finite = (a if np.isfinite(a).all() else np.where(np.isfinite(a), a, None) for a in arrays)  # type: ignore[call-overload]
    return [array.ravel().tolist() for array in finite]
