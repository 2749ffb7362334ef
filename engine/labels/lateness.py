"""Whether the maturity is long enough: the labels that come after their rows were judged."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from calwatch.engine.labels.cohorts import LENGTH, Cohorts
from calwatch.engine.logodds import Floats
from calwatch.engine.stored import StoredFloats

_SIGMAS = 3.0
"""Standard errors in the bounds on the late labels, which are looked at every period."""
_HIDDEN, _NEXT_TO_NONE = 0.5, 0.02
"""A class is missing if unlabelled rows could hold half of it, and under 2% of it has come."""
_SLOWEST_FADING = 0.9
"""From one quarter of the maturity to the next. It keeps the extrapolated tail finite."""
_FEWEST_AGES, _NEARLY_DUE = 8, 6
"""Delays are compared if a maturity has so many steps, on the cohorts in its last sixth."""
_EARLY_SHARE = 0.7
"""Labels count as slow past the age by which this share of them used to have come."""
_SLOWER, _SLOWER_SIGMAS = 0.5, 5.0
"""The rise in slow labels' log-odds that matters, and its distance from chance."""


def _pair() -> Floats:
    return np.zeros(2)


@dataclass(frozen=True)
class Lateness:
    """Fading sums. Each pair is (positives, negatives)."""

    on_time: StoredFloats = field(default_factory=_pair)
    late: StoredFloats = field(default_factory=_pair)
    expected: StoredFloats = field(default_factory=_pair)
    """Among all due rows, labelled or not."""
    periods: float = 0.0

    def due(self, on_time: Floats, expected: Floats, memory: float) -> Self:
        """Only due rows make the sums fade, so labels that trail off never look like the rule."""
        kept = 1.0 - 1.0 / memory
        return type(self)(
            self.on_time * kept + on_time,
            self.late * kept,
            self.expected * kept + expected,
            self.periods * kept + 1.0,
        )

    def missed(self, late: Floats, periods: int) -> Self:
        """One bulk of old labels says little about the maturity, so it counts only so far."""
        most = np.maximum(self.expected, self.on_time) / max(self.periods, 1.0) * periods + 1.0
        scale = min(1.0, float((most / np.maximum(late, 1e-9)).min()))
        return replace(self, late=self.late + late.clip(0.0) * scale)

    @property
    def shares(self) -> Floats:
        return self.late / np.maximum(self.late + self.on_time, 1e-9)

    @property
    def unlabelled(self) -> float:
        return float(self.expected.sum() - self.on_time.sum())

    def bias(self, silence_is_negative: bool) -> tuple[float, float]:
        """The log-odds that the late labels take from the observed rate, and its lower bound."""
        on_time, late = self.on_time + 0.5, self.late
        if silence_is_negative:
            least = max(np.sqrt(late[0]) - _SIGMAS / 2.0, 0.0) ** 2
            return float(np.log1p(late[0] / on_time[0])), float(np.log1p(least / on_time[0]))
        bias = abs(float(np.subtract(*np.log1p(late / on_time))))
        error = np.sqrt(((late + 1.0) / (on_time * (on_time + late))).sum())
        return bias, bias - _SIGMAS * float(error)

    def at_most(self, waited: int, maturity: float) -> Floats:
        """A bound on the late labels for each on time, when the first rows are barely due.

        It takes late labels to come exponentially, with a mean of half the maturity.
        """
        if waited < 1:
            return np.full(2, np.inf)
        waits = np.arange(waited + 1) / max(maturity / 2.0, 1.0)
        seen = 1.0 - np.exp(-waits).mean()
        return np.asarray((np.sqrt(self.late) + _SIGMAS / 2.0) ** 2 / (self.on_time * seen + 1e-9))

    def lacking(self) -> tuple[int, float]:
        """Which class, if the labels hold next to none of it, and how many they should hold."""
        which = int((self.on_time / (self.expected + 1e-9)).argmin())
        due = self.expected[which] * self.on_time.sum() / (self.expected.sum() + 1e-9)
        hidden = self.unlabelled > _HIDDEN * self.expected[which]
        return which, float(due) if hidden and self.on_time[which] < _NEXT_TO_NONE * due else 0.0


def tail(cohorts: Cohorts) -> float:
    """Positives past the maturity for each within it, if they go on fading as they have lately."""
    ages = np.arange(cohorts.maturity - 1)  # The last two are only partly within the maturity.
    young = cohorts.sound * (cohorts.ages <= cohorts.maturity)
    counts, quarter = young @ cohorts.counts, len(ages) // 4
    if not quarter or counts[-2:].sum() >= counts[ages].sum():
        return np.inf
    rates = counts[ages] / ((cohorts.raw * young).cumsum()[LENGTH - 1 - ages] + 1e-9)
    third, fourth = rates[-2 * quarter : -quarter].sum(), rates[-quarter:].sum()
    fading = min(fourth / (third + 1e-12), _SLOWEST_FADING)
    return float(fourth * fading / (1.0 - fading) / rates.sum())


def slowed(cohorts: Cohorts, limit: float) -> bool:
    """Whether the cohorts about to come due had their labels far later than those before them."""
    maturity = cohorts.maturity
    if maturity < _FEWEST_AGES or tail(cohorts) < limit:
        return False
    reached = maturity - maturity // _NEARLY_DUE - 1
    counts = cohorts.counts[:, : reached + 1] * cohorts.sound[:, None]
    old = counts[:-maturity].sum(axis=0).cumsum()
    new = counts[-maturity : LENGTH - reached].sum(axis=0).cumsum()
    cut = np.searchsorted(old, _EARLY_SHARE * old[-1])
    table = np.array([[each[cut], each[-1] - each[cut]] for each in (old, new)]) + 0.5
    log_odds = np.diff(np.diff(np.log(table)), axis=0).item()
    return bool(log_odds > max(_SLOWER, _SLOWER_SIGMAS * np.sqrt((1.0 / table).sum())))
