"""Outcomes that vanish above some score, as they do where high scores are blocked.

For every cut, the rows above it are compared with the band just below. Under any calibration
error that keeps the ranking, their rate is at least the band's. Blocked rows have nearly none.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from calwatch.engine.drift.ranking import RankTest, mirror_gain
from calwatch.engine.logodds import Floats, Ints, expit
from calwatch.engine.outcomes import BINS_PER_LOGIT, Outcomes, quantiles
from calwatch.engine.periods import PeriodNumber
from calwatch.engine.stored import StoredFloats

_LEAK = 0.1
"""The share of the band's rate that is bet on above the cut."""
_BAND = 3.0
"""The band's rows for each row above the cut."""
_FOUND, _MOST, _OVER = 13.0, 20.0, 3.0
"""Log-likelihood ratios: a fault opens at the first and closes at the last. The cap between them
lets it close soon."""
_SUSPECT = 3.3
"""Judging waits from this ratio on, which comes before a drift alarm's."""
_KEPT, _SUSPICION_KEPT = 0.99, 0.9
"""The shares of the proof and of the suspicion that outlast a period."""
_KEPT_IF_EMPTY, _BUSY = 0.85, 5.0
"""The proof fades sooner where a period with so many positives has no rows above the cut."""
_NEGLIGIBLE = 0.05
"""A cut with a lower ratio is not stored."""
_UNBLOCKED = 0.9
"""The share of the positives, from the lowest score up, that lies below any blocking."""
_FEWEST_POSITIVES, _INVERTED = 10, 3.0
"""Scores count as inverted at this many standard errors, given this many positives."""
_REACH = 17 * BINS_PER_LOGIT
"""Bins on each side of zero, which hold every score."""
_CUT, _PROOF, _SUSPICION, _SINCE, _ROWS, _POSITIVES, _EXPECTED = range(7)


@dataclass(frozen=True)
class Cutoff:
    """The score above which outcomes vanish, with the due rows above it since a period."""

    score: float
    since: PeriodNumber
    rows: float
    positives: float
    expected: float


@dataclass(frozen=True)
class VanishingTest:
    cuts: StoredFloats = field(default_factory=lambda: np.zeros(0))
    """A row for each cut that has evidence, flattened; the columns are named above."""
    ceiling: Cutoff | None = None

    @property
    def suspect(self) -> bool:
        """Whether the drift alarm might fire before the proof is in."""
        return bool((self.cuts[_SUSPICION::7] > _SUSPECT).any())

    def observe(self, period: PeriodNumber, due: Outcomes) -> Self:
        """Take in a due period's rows."""
        bins = np.floor(due.logit * BINS_PER_LOGIT).astype(np.int64)
        # From the highest score down, so that running sums are the rows at or above each cut.
        above = [
            np.bincount(_REACH - bins, each, 2 * _REACH).cumsum()
            for each in (due.rows, due.positives, due.rows * due.probability)
        ]
        floor = np.searchsorted(above[0], above[0] * (1.0 + _BAND)).clip(max=2 * _REACH - 1)
        table = np.zeros((2 * _REACH, 7))
        before = self.cuts.reshape(-1, 7)
        table[before[:, _CUT].astype(np.int64)] = before
        table[:, _CUT] = np.arange(2 * _REACH)
        table[table[:, _PROOF] == 0.0, _SINCE] = period
        table[:, _ROWS:] += np.transpose(above)
        # Where no rows lie any more, the blocked ones have been marked as not observable.
        kept = np.where((above[0] == 0.0) & (above[1][-1] >= _BUSY), _KEPT_IF_EMPTY, _KEPT)
        ratios = _ratios(above[0], above[1], floor)
        table[:, _PROOF] = table[:, _PROOF] * kept + ratios
        table[:, _SUSPICION] = table[:, _SUSPICION] * _SUSPICION_KEPT + ratios
        best = table[np.lexsort((table[:, _CUT], table[:, _PROOF]))[-1]].copy()
        table[:, _PROOF:_SINCE] = table[:, _PROOF:_SINCE].clip(0.0, _MOST)
        table[table[:, _PROOF] == 0.0, _ROWS:] = 0.0
        live = table[:, _PROOF:_SINCE].max(axis=1) > _NEGLIGIBLE
        return type(self)(table[live].ravel(), self._ceiling(best))

    def _ceiling(self, best: Floats) -> Cutoff | None:
        if self.ceiling:
            return self.ceiling if best[_PROOF] > _OVER else None
        if best[_PROOF] < _FOUND:
            return None
        score = float(expit((_REACH - best[_CUT]) / BINS_PER_LOGIT))
        return Cutoff(score, PeriodNumber(int(best[_SINCE])), *best[_ROWS:].tolist())


def backwards(sums: Outcomes) -> bool:
    """Whether the scores look inverted even below the highest, where no row is blocked."""
    if sums.positives.sum() < _FEWEST_POSITIVES:
        return False
    below = sums.where(sums.logit <= quantiles(sums.logit, sums.positives, np.array([_UNBLOCKED])))
    return RankTest.of([below]).sigmas < -_INVERTED or mirror_gain(below) > _INVERTED**2 / 2


def _ratios(rows: Floats, positives: Floats, floor: Ints) -> Floats:
    """Given the positives of a cut and its band, the log ratio for so few lying above it."""
    top = rows / (rows[floor] + 1e-12)
    return np.asarray(positives * np.log(_LEAK) - positives[floor] * np.log1p(top * (_LEAK - 1.0)))
