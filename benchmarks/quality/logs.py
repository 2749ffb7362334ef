"""Logs with weights, counts, subjects or a shadow model, beside plain rows that say as much."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import calwatch
from benchmarks.quality.delay import geometric_mean, periods_to_alarm
from benchmarks.quality.false_alarms import ACTS
from benchmarks.quality.streams import CHANNELS, MONDAY, print_row, runs
from calwatch.core.times import DAY
from calwatch.engine.logodds import Floats, expit

SHIFT = 0.5
ROWS = 1500
"""Of the population, in a period."""
NEGATIVES_KEPT, LET_THROUGH = 0.1, 0.05
BLOCKED_ABOVE = dict(zip(CHANNELS, (0.15, 0.1, 0.22), strict=True))
ACCOUNTS, MONTHS = 6000, 12

Rows = Callable[[np.random.Generator, Floats], pd.DataFrame]
"""From each period's true offset, rows with a `period`."""


@dataclass(frozen=True)
class Log:
    rows: Rows
    plain: Rows
    """Unweighted, independent rows with the same Fisher information about an offset."""
    days: int = 7
    maturity: int = 0
    """In periods."""

    @property
    def year(self) -> int:
        return 365 // self.days

    def acts(self, rows: pd.DataFrame) -> list[tuple[str, int]]:
        """Each alarm or promotion, with the period at whose end it came."""
        length = self.days * DAY
        times = pd.to_datetime(MONDAY + rows.period * length + DAY, unit="us")
        settings: dict[str, Any] = {"period": f"{self.days}d", "segments": ["channel"]}
        settings["maturity"] = f"{self.maturity * self.days}d" if self.maturity else "1h"
        table = rows.drop(columns="period").assign(timestamp=times)
        events = calwatch.replay(table, **settings).events
        return [(e.kind, (e.time - MONDAY) // length - 1) for e in events if e.kind in ACTS]

    def false_alarm(self, random: np.random.Generator) -> bool:
        return bool(self.acts(self.rows(random, np.zeros(self.year + self.maturity))))

    def delays(self, random: np.random.Generator) -> list[int]:
        """Periods to the alarm in this log and in its plain rows, after half a quiet year."""
        quiet, after = self.year // 2 + 2 * self.maturity, 12 + self.maturity
        offsets = np.repeat([0.0, random.choice([-SHIFT, SHIFT])], [quiet, after])
        seed = random.integers(2**32)  # The same for both, which pairs their luck.
        tables = (rows(np.random.default_rng(seed), offsets) for rows in (self.rows, self.plain))
        found = map(self.acts, tables)
        alarms = ([period for kind, period in acts if kind == "drift"] for acts in found)
        return [periods_to_alarm(periods, quiet, after)[0] for periods in alarms]


def report(random: np.random.Generator, effort: float) -> None:
    years, shifts = runs(40, effort), runs(20, effort)
    print(f"\nFalse alarms, and periods to find a shift of {SHIFT}: geometric mean of {shifts}")
    print_row("", ["model-years", "the log", "plain rows", "ratio"])
    for name, log in LOGS.items():
        false = sum(log.false_alarm(random) for _ in range(years))
        own, plain = geometric_mean(np.array([log.delays(random) for _ in range(shifts)]))
        print_row(name, [f"{false} of {years}", f"{own:.1f}", f"{plain:.1f}", f"{own / plain:.2f}"])


def population(random: np.random.Generator, offsets: Floats, rows: int = ROWS) -> pd.DataFrame:
    period = np.repeat(np.arange(len(offsets)), rows)
    logit = random.normal(-3.4, 1.0, len(period)).round(1) + 0.01  # Off the edges of the bins.
    return pd.DataFrame(
        {
            "id": np.arange(len(period)),
            "period": period,
            "score": expit(logit),
            "label": (random.random(len(period)) < expit(logit + offsets[period])).astype(int),
            "channel": random.choice(list(CHANNELS), len(period), p=list(CHANNELS.values())),
        }
    )


def _sampled(chances: Callable[[pd.DataFrame], tuple[Any, Any]]) -> Log:
    """`chances` gives each row's chance of being logged, were it a positive and a negative."""

    def rows(random: np.random.Generator, offsets: Floats) -> pd.DataFrame:
        whole = population(random, offsets)
        chance = np.where(whole.label, *chances(whole))
        return whole.assign(sample_weight=1.0 / chance)[random.random(len(whole)) < chance]

    def plain(random: np.random.Generator, offsets: Floats) -> pd.DataFrame:
        whole = population(random, offsets)
        (positive, negative), p = chances(whole), whole.score
        kept = np.average(1.0 / ((1 - p) / positive + p / negative), weights=p * (1 - p))
        return whole[random.random(len(whole)) < kept]

    return Log(rows, plain)


def _let_through(rows: pd.DataFrame) -> tuple[Floats, Floats]:
    chance = np.where(rows.score > rows.channel.map(BLOCKED_ABOVE), LET_THROUGH, 1.0)
    return chance, chance


def counted(rows: pd.DataFrame) -> pd.DataFrame:
    groups = rows.groupby(["period", "channel", "score"], as_index=False)
    return groups.agg(id=("id", "min"), trials=("label", "size"), positives=("label", "sum"))


def _shadowed(random: np.random.Generator, offsets: Floats) -> pd.DataFrame:
    """The shadow model is calibrated too, but tells only 20 grades of risk apart."""
    rows = population(random, offsets)
    coarse = rows.score.groupby(rows.score.rank(pct=True) // 0.05).transform("mean")
    return pd.concat(
        [rows.assign(model_version="v1"), rows.assign(model_version="v2", score=coarse)]
    )


def _accounts(random: np.random.Generator, offsets: Floats) -> pd.DataFrame:
    """Each is scored monthly on the next twelve months. One that defaults is replaced."""
    book = population(random, np.zeros(1), ACCOUNTS)
    defaults = _defaults(random, book.score.to_numpy(), offsets, len(offsets) + MONTHS)
    holder = np.arange(ACCOUNTS) + ACCOUNTS * (defaults.cumsum(axis=0) - defaults)
    months = (
        book.assign(period=t, subject=holder[t], label=defaults[t : t + MONTHS].any(axis=0) * 1)
        for t in range(len(offsets))
    )
    return pd.concat(months).assign(id=np.arange(ACCOUNTS * len(offsets)))


def _new_accounts(random: np.random.Generator, offsets: Floats) -> pd.DataFrame:
    """A twelfth as many accounts each month, each scored once."""
    rows = population(random, offsets, ACCOUNTS // MONTHS)
    scores = np.split(rows.score.to_numpy(), len(offsets))
    ahead = (_defaults(random, each, offsets[t:], MONTHS) for t, each in enumerate(scores))
    return rows.assign(label=np.concatenate([each.any(axis=0) for each in ahead]) * 1)


def _defaults(random: np.random.Generator, scores: Floats, offsets: Floats, months: int) -> Any:
    """By month and account. The last offset goes on."""
    offsets = np.pad(offsets, (0, months), mode="edge")[:months, None]
    survival = (1.0 - expit(np.log(scores / (1.0 - scores)) + offsets)) ** (1 / MONTHS)
    return random.random(survival.shape) > survival


LOGS = {
    "one negative in ten": _sampled(lambda rows: (1.0, NEGATIVES_KEPT)),
    "blocked, 5% let through": _sampled(_let_through),
    "impressions and clicks": Log(lambda *given: counted(population(*given)), population),
    "accounts scored monthly": Log(_accounts, _new_accounts, days=28, maturity=MONTHS),
    "a shadow model": Log(_shadowed, population),
}
