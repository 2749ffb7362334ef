"""How well scores put positives first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwatch.engine.logodds import Floats
from calwatch.engine.measures.ranked import rank_sums
from calwatch.engine.measures.variance import standard_error
from calwatch.engine.outcomes import Outcomes, add_up


@dataclass(frozen=True)
class Top:
    """The k rows of highest probability, by weight. Rows tied at the cut count in proportion."""

    k: int
    precision: float
    recall: float
    lift: float


@dataclass(frozen=True)
class Comparison:
    """Two models' AUC on the same rows."""

    auc: float
    other_auc: float
    error: float
    """DeLong's standard error of their difference."""


def top(outcomes: Outcomes, ks: Sequence[int]) -> list[Top]:
    """Needs a positive among the rows."""
    ranked = rank_sums(outcomes, outcomes.probability, None)
    rows, found = (
        np.append(0.0, np.cumsum(counts[::-1])) for counts in (ranked.rows, ranked.positives)
    )
    total, events = float(rows[-1]), float(found[-1])
    hits = {k: float(np.interp(k, rows, found)) for k in (min(k, total) for k in ks)}
    return [Top(round(k), n / k, n / events, n / k / (events / total)) for k, n in hits.items()]


def compare(rows: Outcomes, scores: Floats, others: Floats) -> Comparison:
    """Needs two rows of each class."""
    (auc, own), (other_auc, other) = _influence(rows, scores), _influence(rows, others)
    events = rows.events.sum()
    sizes = np.array([[events], [rows.logged.sum() - events]])
    if_positive, if_negative = (own - other) * np.sqrt(sizes / (sizes - 1))
    return Comparison(auc, other_auc, standard_error(rows, if_positive, if_negative))


def _influence(rows: Outcomes, scores: Floats) -> tuple[float, Floats]:
    """The AUC, and what a unit of weight adds to it at each entry: if positive, and if negative."""
    level = np.unique(scores, return_inverse=True)[1]
    positives, negatives = add_up(level, rows.positives), add_up(level, rows.rows - rows.positives)
    below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    above = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    auc = float(positives @ below / positives.sum())
    influence = np.array([(below - auc) / positives.sum(), (above - auc) / negatives.sum()])
    return auc, influence[:, level]
