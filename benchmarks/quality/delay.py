"""Periods from a change to its alarm."""

from collections.abc import Callable, Iterable

import numpy as np

from benchmarks.quality.peers import PEERS
from benchmarks.quality.streams import CENTRE, Stream, print_row, runs, shocks
from calwatch.engine.logodds import Floats, expit

REGION = [0.05, 0.15]
CHANGES: dict[str, Callable[[Floats], Floats]] = {
    **{f"offset {a:+}": (lambda z, a=a: z + a) for a in (0.3, -0.3, 0.45, -0.45, 0.6, -0.6)},
    "slope 0.6": lambda z: CENTRE + 0.6 * (z - CENTRE),
    "bump of 0.5 in the region": lambda z: (
        z + 0.5 * ((expit(z) > REGION[0]) & (expit(z) < REGION[1]))
    ),
}
QUIET, AFTER = 52, 52
QUIET_DAYS, DAYS_AFTER = 120, 60


def report(random: np.random.Generator, effort: float) -> None:
    count = runs(8, effort)
    print(f"\nWeeks to alarm: geometric mean of {count} runs, a miss counting as {AFTER}")
    print_row("1,000 rows a week", ["calwatch", "tolerance 0", *PEERS])
    results = []
    for name, change in CHANGES.items():
        results.append([_weekly(random, change) for _ in range(count)])
        print_row(name, geometric_mean(np.array(results[-1])[:, 0]).round(1))
    delays, early = np.concatenate(results).transpose(1, 0, 2)
    means = geometric_mean(delays)
    print_row("all", means.round(1))
    print_row("times sooner than probcal", (means[2] / means).round(2))
    print_row("alarmed in the quiet year before", [f"{share:.0%}" for share in early.mean(axis=0)])

    days = [days_under_shocks(random) for _ in range(runs(30, effort))]
    print(
        f"\nA step of 0.55 under daily shocks: median {np.median(days):g} days ({len(days)} runs)"
    )


def weekly_stream(random: np.random.Generator, change: Callable[[Floats], Floats]) -> Stream:
    return Stream.simulate(
        random, QUIET + AFTER, 1000, 7, lambda z, t, _: np.where(t < QUIET, z, change(z))
    )


def _weekly(random: np.random.Generator, change: Callable[[Floats], Floats]) -> Floats:
    stream = weekly_stream(random, change)
    alarms = [
        stream.replay(decision_region=REGION, **settings).periods_of("drift")
        for settings in ({}, {"tolerance": 0.0})
    ]
    peers = [peer(stream) for peer in PEERS.values()]
    return np.array([periods_to_alarm(periods, QUIET, AFTER) for periods in [*alarms, *peers]]).T


def days_under_shocks(random: np.random.Generator) -> int:
    shock = shocks(random, "independent", QUIET_DAYS + DAYS_AFTER)
    stream = Stream.simulate(
        random, len(shock), 1500, 1, lambda z, t, _: z + shock[t] + 0.55 * (t >= QUIET_DAYS)
    )
    return periods_to_alarm(stream.replay().periods_of("drift"), QUIET_DAYS, DAYS_AFTER)[0]


def periods_to_alarm(alarms: Iterable[int], change: int, most: int) -> tuple[int, bool]:
    """The changed periods seen by the first alarm after the change; and whether one came before."""
    early = False
    for period in alarms:
        if period >= change:
            return period - change + 1, early
        early = True
    return most, early


def geometric_mean(delays: Floats) -> Floats:
    return np.exp(np.log(delays).mean(axis=0))
