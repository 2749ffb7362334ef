"""How far routine retraining has moved a line's scores, which needs no label."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calwatch.engine.logodds import Floats, Ints


@dataclass(frozen=True)
class Retraining:
    moved: Floats
    """By cohort: the mean log-odds of its version's scores, less those of the first cohort's."""
    next: float
    """The same for the predictions that are about to be made."""
    noise: float
    """Log-odds by which one version's scores ordinarily differ from the next one's."""

    @classmethod
    def of(cls, sums: Floats, rows: Floats, version: Ints, week: int) -> Self:
        """From each cohort's sum of raw log-odds, its rows, and its version's number in the line.

        A version's first days are compared with the same days of the week before, in which
        weekdays cancel. A move of the scores under one version is not the retraining's.
        """
        moved, starts = np.zeros(len(rows)), np.flatnonzero(np.diff(version)) + 1
        if not len(starts):
            return cls(moved, 0.0, 0.0)
        used = np.flatnonzero(rows)
        means = np.interp(np.arange(len(rows)), used, sums[used] / rows[used])
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
            first = np.arange(start, min(end, start + week))
            before = np.where(first >= week, first - week, first % start)
            steps = means[first] - means[before] + moved[before]
            moved[start:] = steps @ rows[first] / max(rows[first].sum(), 1.0)
        # Where versions last under a week, the next is yet another, and nearer to their mean.
        short = (starts >= len(rows) - week).sum() > 1
        noise = float(np.median(np.abs(moved[starts] - moved[starts - 1]))) / (week if short else 1)
        return cls(moved, float(moved[-week if short else -1 :].mean()), noise)

    def __bool__(self) -> bool:
        return bool(self.moved.any())

    @property
    def since(self) -> Floats:
        """By cohort: how far the scores have moved since then."""
        return self.next - self.moved
