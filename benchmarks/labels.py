"""Late labels: how soon a shift is warned of, and whether a failing feed is told from drift.

Each run replays 3,000 rows a day with 2.5% positives, told after a mean 24 days, under a maturity
of 90 days with silence as negative. Changes come on day 180.

    python -m benchmarks.labels [--runs 8] [--seed N] [--only WORD]
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import calwatch
from benchmarks.label_streams import DELAYS, START, Stream, chargebacks
from calwatch.core.events import Event
from calwatch.core.times import DAY, instant

CHANGE = 180


@dataclass(frozen=True)
class Case:
    name: str
    stream: Callable[[int], Stream]
    wanted: str | None = None
    """The kind of event that is timed."""
    since: int = CHANGE
    days: int = 320
    maturity: int = 90


def cases() -> list[Case]:
    rows = partial(chargebacks, days=320)
    warning, fault = "early_warning", "data_quality"
    year = partial(chargebacks, days=90 + 365)
    return [
        *(
            Case(f"shift +0.5, {name} delays", partial(rows, shift=0.5, delay=name), warning)
            for name in DELAYS
        ),
        Case("shift -0.5", partial(rows, shift=-0.5), warning),
        Case("shift +0.5, daily shocks", partial(rows, shift=0.5, shocks=0.35), warning),
        Case("healthy year", year, days=455),
        Case("healthy year, daily shocks", partial(year, shocks=0.35), days=455),
        Case("healthy year, weekly stamps", lambda seed: year(seed).batched(7), days=455),
        Case("feed dead", lambda seed: rows(seed).failing(CHANGE), fault),
        Case("feed dead 20 days", lambda seed: rows(seed).failing(CHANGE, 200), fault),
        Case("feed dead 20 days, backfilled", lambda s: rows(s).backfilled(CHANGE, 200), fault),
        Case("feed thinned to 50%", lambda seed: rows(seed).failing(CHANGE, kept=0.5), fault),
        Case("feed thinned to 75%", lambda seed: rows(seed).failing(CHANGE, kept=0.75), fault),
        Case("maturity 14 days", rows, fault, since=14, days=150, maturity=14),
        Case("maturity 45 days", rows, fault, since=45, days=150, maturity=45),
        Case("top 1% blocked", lambda seed: rows(seed).blocked(0.01), fault, since=90, days=200),
    ]


def run(case: Case, seed: int) -> list[Event]:
    frames = case.stream(seed).frames(case.days)
    return calwatch.replay(*frames, maturity=f"{case.maturity}d", unlabelled="negative").events


def delay(case: Case, events: Sequence[Event]) -> float:
    days = ((e.time - instant(START)) / DAY - case.since for e in events if e.kind == case.wanted)
    return min((day for day in days if day > 0), default=np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--seed", type=int, help="by default a fresh one")
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    kinds = ("early_warning", "data_quality", "drift", "promoted")
    print(
        "| Case | Median days | Most days | " + " | ".join(f"Runs with {k}" for k in kinds) + " |"
    )
    print("|---" * (3 + len(kinds)) + "|")
    for case in (case for case in cases() if options.only in case.name):
        runs = [run(case, seed) for seed in random.integers(2**32, size=options.runs).tolist()]
        delays = [delay(case, events) for events in runs]
        timing = [f"{f(delays):g}" if case.wanted else "" for f in (np.median, np.max)]
        counts = (sum(any(e.kind == kind for e in events) for events in runs) for kind in kinds)
        cells = [case.name, *timing, *(f"{count} of {options.runs}" for count in counts)]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
