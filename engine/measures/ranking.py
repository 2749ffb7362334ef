"""How well scores put positives first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwatch.engine.logodds import Floats
from calwatch.engine.measures.ranked import Counts, rank_rows


@dataclass(frozen=True)
class Top:
    """The k rows of highest probability. Rows tied at the cut count in proportion."""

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


def top(probability: Floats, label: Counts, ks: Sequence[int]) -> list[Top]:
    """Needs a positive among the rows."""
    ranked = rank_rows(probability, label, None)
    rows, found = (
        np.append(0.0, np.cumsum(counts[::-1], dtype=np.float64))
        for counts in (ranked.rows, ranked.positives)
    )
    rate = float(found[-1] / rows[-1])
    hits = {k: float(np.interp(k, rows, found)) for k in (min(k, len(label)) for k in ks)}
    return [Top(k, hit / k, hit / float(found[-1]), hit / k / rate) for k, hit in hits.items()]


def compare(scores: Floats, others: Floats, label: Counts) -> Comparison:
    """Needs two rows of each class."""
    positive = label.astype(bool)
    own, other = _placements(scores, positive), _placements(others, positive)
    variance = sum((a - b).var(ddof=1) / len(a) for a, b in zip(own, other, strict=True))
    return Comparison(float(own[0].mean()), float(other[0].mean()), float(np.sqrt(variance)))


def _placements(scores: Floats, positive: Counts) -> tuple[Floats, Floats]:
    """For each positive the share of negatives below it, and the other way round."""
    level = np.unique(scores, return_inverse=True)[1]

    def below(these: Counts, those: Counts) -> Floats:
        counts = np.bincount(those, minlength=level.max() + 1)
        return np.asarray((np.cumsum(counts) - counts / 2)[these] / len(those))

    return below(level[positive], level[~positive]), below(level[~positive], level[positive])
