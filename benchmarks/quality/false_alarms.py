"""Alarms and promotions where nothing lasting has changed."""

import numpy as np

from benchmarks.quality.peers import PEERS
from benchmarks.quality.streams import Stream, print_row, runs, shocks

SEGMENTS = ["channel", "country"]
ACTS = ("drift", "promoted", "data_quality")
PEER_RUNS = 3
"""The peers are slow on a year of days, so they see only the first few."""


def report(random: np.random.Generator, effort: float) -> None:
    count = runs(30, effort)
    print("\nModel-years with any alarm or promotion")
    print_row("1,500 rows a day, 13 segments", ["calwatch", *PEERS])
    for kind in ("none", "independent", "heavy-tailed", "autocorrelated"):
        ours, theirs = [], []
        for run in range(count):
            stream = year(random, kind)
            ours.append(bool(stream.replay(segments=SEGMENTS).periods_of(*ACTS)))
            if run < runs(PEER_RUNS, effort):
                theirs.append([next(peer(stream), None) is not None for peer in PEERS.values()])
        print_row(f"shocks: {kind}", map(_tally, [ours, *zip(*theirs, strict=True)]))

    glitches = [glitch(random).replay(segments=SEGMENTS) for _ in range(count)]
    print_row("one day far off: alarms", [_tally([bool(g.periods_of("drift")) for g in glitches])])
    print_row(
        "one day far off: promotions", [_tally([bool(g.periods_of("promoted")) for g in glitches])]
    )
    steady = Stream.simulate(random, 100, 30_000, 1, lambda z, *_: z + 0.05)
    print_row(
        "a gap of 0.05 on 3 million rows", [len(steady.replay(segments=SEGMENTS).periods_of(*ACTS))]
    )


def year(random: np.random.Generator, kind: str) -> Stream:
    shock = shocks(random, kind, 365)
    return Stream.simulate(random, 365, 1500, 1, lambda z, t, _: z + shock[t])


def glitch(random: np.random.Generator) -> Stream:
    size = random.choice([-1.0, 1.0]) * random.uniform(0.6, 2.0)
    return Stream.simulate(random, 70, 1500, 1, lambda z, t, _: z + size * (t == 40))


def _tally(happened: list[bool]) -> str:
    return f"{sum(happened)} of {len(happened)}"
