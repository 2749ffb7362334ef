"""Simulated streams whose true probabilities are known, and calwatch's replay of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

import calwatch
from calwatch.core.times import DAY, instant
from calwatch.engine.logodds import Floats, Ints, expit

MONDAY = instant("2024-01-01T00:00:00Z")
CHANNELS = {"web": 0.5, "app": 0.3, "shop": 0.2}
COUNTRY_SHARES = (0.3, 0.2, 0.12, 0.1, 0.08, 0.06, 0.05, 0.04, 0.03, 0.02)
CENTRE = -2.6
"""The log-odds about which a change of slope leaves the base rate much as it was."""

Truth = Callable[[Floats, Ints, Ints], Floats]
"""The true log-odds, from each row's raw log-odds, period and channel."""


@dataclass(frozen=True)
class Stream:
    """Periods of equal size. About 5% of the scores' outcomes are expected to be positive."""

    days: int
    logit: Floats
    period: Ints
    channel: Ints
    country: Ints
    truth: Floats
    outcome: Floats

    @classmethod
    def simulate(
        cls, random: np.random.Generator, periods: int, rows: int, days: int, truth: Truth
    ) -> "Stream":
        period = np.repeat(np.arange(periods), rows)
        logit = random.normal(-3.4, 1.0, len(period))
        channel = random.choice(len(CHANNELS), len(period), p=list(CHANNELS.values()))
        country = random.choice(len(COUNTRY_SHARES), len(period), p=COUNTRY_SHARES)
        true = truth(logit, period, channel)
        outcome = (random.random(len(period)) < expit(true)).astype(np.float64)
        return cls(days, logit, period, channel, country, true, outcome)

    @property
    def periods(self) -> int:
        return int(self.period[-1]) + 1

    def batches(self) -> Iterator[tuple[Floats, Floats]]:
        """Each period's scores and outcomes."""
        scores = np.split(expit(self.logit), self.periods)
        return zip(scores, np.split(self.outcome, self.periods), strict=True)

    def regret(self, probability: Floats) -> float:
        """The expected log loss above that of the true probabilities, in nats."""
        p = expit(self.truth)
        return float(
            np.sum(p * np.log(p / probability) + (1 - p) * np.log((1 - p) / (1 - probability)))
        )

    def replay(self, **settings: Any) -> "Replayed":
        """Every label is known, and due, within its prediction's period."""
        length, rows = self.days * DAY, len(self.period) // self.periods
        within = np.arange(len(self.period)) % rows * (length * 9 // 10 // rows)
        predictions = pa.table(
            {
                "id": np.arange(len(self.period)),
                "timestamp": pa.array(MONDAY + self.period * length + within, pa.timestamp("us")),
                "score": expit(self.logit),
                "label": self.outcome.astype(np.int8),
                "channel": pa.array(list(CHANNELS)).take(self.channel),
                "country": self.country,
            }
        )
        replay = calwatch.replay(predictions, maturity="1h", period=f"{self.days}d", **settings)
        events = [(event.kind, (event.time - MONDAY) // length - 1) for event in replay.events]
        return Replayed(events, replay.models[0].rows.probability)


@dataclass(frozen=True)
class Replayed:
    events: list[tuple[str, int]]
    """Each kind with the period at whose end it came."""
    probability: Floats

    def periods_of(self, *kinds: str) -> list[int]:
        return [period for kind, period in self.events if kind in kinds]


def shocks(random: np.random.Generator, kind: str, periods: int, size: float = 0.35) -> Floats:
    """Passing log-odds errors with the standard deviation `size`."""
    if kind == "heavy-tailed":
        return random.standard_t(3, periods) * size / np.sqrt(3.0)
    drawn = random.normal(0.0, size, periods) * (kind != "none")
    if kind == "autocorrelated":
        for t in range(1, periods):
            drawn[t] = 0.7 * drawn[t - 1] + np.sqrt(1.0 - 0.7**2) * drawn[t]
    return drawn


def runs(usual: int, effort: float) -> int:
    return max(round(usual * effort), 1)


def print_row(label: str, cells: Sequence[object]) -> None:
    print(f"{label:<34}" + "".join(f"{cell!s:>15}" for cell in cells), flush=True)
