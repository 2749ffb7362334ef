"""Simulated chargebacks: rare positives that are told late, by a feed that can fail."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

START = pd.Timestamp("2026-01-05", tz="UTC")

Floats = NDArray[np.float64]
Delay = Callable[[np.random.Generator, int], Floats]

DELAYS: dict[str, Delay] = {
    "exponential": lambda random, n: random.exponential(1.0, n),
    "gamma": lambda random, n: random.gamma(2.0, 0.5, n),
    "lognormal": lambda random, n: random.lognormal(-0.245, 0.7, n),
    "uniform": lambda random, n: random.uniform(0.0, 2.0, n),
}
"""Each has a mean of 1."""


@dataclass(frozen=True)
class Stream:
    """Times are in days. A row whose label never comes has `told` infinite."""

    made: Floats
    score: Floats
    label: NDArray[np.bool_]
    told: Floats
    random: np.random.Generator

    def failing(self, start: float, end: float = np.inf, kept: float = 0.0) -> Self:
        """Between two days, the feed brings only a share of its labels."""
        lost = self._between(start, end) & (self.random.random(len(self.told)) >= kept)
        return replace(self, told=np.where(lost, np.inf, self.told))

    def backfilled(self, start: float, end: float, on: float | None = None) -> Self:
        """The labels of a span all come at once: at its end, or on a later day."""
        return replace(self, told=np.where(self._between(start, end), on or end, self.told))

    def blocked(self, share: float, start: float = 0.0) -> Self:
        """The highest scores never get a label."""
        blocked = (self.score > np.quantile(self.score, 1 - share)) & (self.made >= start)
        return replace(self, told=np.where(blocked, np.inf, self.told))

    def batched(self, days: float) -> Self:
        return replace(self, told=np.ceil(self.told / days) * days + 0.25)

    def on_weekdays(self) -> Self:
        weekday = np.floor(self.told.clip(max=1e6)) % 7
        return replace(self, told=self.told + np.where(weekday >= 5, 7 - weekday, 0))

    def with_negatives(self, after: Floats | float) -> Self:
        return replace(self, told=np.where(self.label, self.told, self.made + after))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        columns = (self.made, self.score, self.label, self.told)
        return type(self)(*(column[keep] for column in columns), self.random)  # type: ignore[call-arg]

    def frames(self, until: float = np.inf) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Predictions and labels, as far as they are known on a day."""
        ids, made, told = np.arange(len(self.made)), self.made < until, self.told < until
        predictions = {"id": ids, "timestamp": stamps(self.made), "score": self.score}
        labels = {"id": ids[told], "label": self.label[told], "timestamp": stamps(self.told[told])}
        return pd.DataFrame(predictions)[made], pd.DataFrame(labels)

    def _between(self, start: float, end: float) -> NDArray[np.bool_]:
        return (self.told >= start) & (self.told < end)


def stamps(days: Floats) -> pd.DatetimeIndex:
    return START + pd.to_timedelta((days * 86_400).astype(np.int64), unit="s")


def chargebacks(
    seed: int | None,
    days: int = 360,
    per_day: int = 3000,
    *,
    mean_logit: float = -4.2,
    delay: str = "exponential",
    mean_delay: float = 24.0,
    change_at: float = 180.0,
    shift: float = 0.0,
    slope: float = 1.0,
    shocks: float = 0.0,
) -> Stream:
    """By default 2.5% positives. `shift` and `slope` begin at `change_at`; shocks are daily."""
    random = np.random.default_rng(seed)
    size = days * per_day
    made = np.sort(random.uniform(0, days, size))
    logit = random.normal(mean_logit, 1.1, size)
    error = shift + (slope - 1) * (logit - mean_logit - 1.1)
    shock = random.normal(-(shocks**2) / 2, shocks, days)[made.astype(int)]
    truth = logit + error * (made >= change_at) + shock
    label = random.random(size) < 1 / (1 + np.exp(-truth))
    told = np.where(label, made + mean_delay * DELAYS[delay](random, size), np.inf)
    return Stream(made, 1 / (1 + np.exp(-logit)), label, told, random)
