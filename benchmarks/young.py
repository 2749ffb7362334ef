"""Repairs from young rows: regret, with and without retraining, and what must not cause one.

Each run replays 2,000 rows a day for 540 days, with log-odds N(-4, 1.1). Only positives are told,
after a Gamma(2, 12) delay in days, under a maturity of 90 days.

    python -m benchmarks.young [--runs 2] [--seed N] [--only WORD]
"""

import argparse
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import calwatch
from benchmarks.label_streams import START, Floats, Stream
from calwatch.core.events import Event
from calwatch.core.times import DAY, instant
from calwatch.engine.logodds import expit

DAYS, CHANGE, MATURITY = 540, 240, 90
Offset = Callable[[Floats], Floats]
OFFSETS: dict[str, Offset] = {
    "quiet": lambda day: 0.0 * day,
    "up": lambda day: 0.5 * (day >= CHANGE),
    "down": lambda day: -0.5 * (day >= CHANGE),
    "attack": lambda day: 0.7 * ((day >= CHANGE) & (day < CHANGE + 90)),
    "ramp": lambda day: 0.8 * np.clip((day - 200) / (DAYS - 200), 0, 1),
}
PACES = {"one version": 0, "monthly": 30, "weekly": 7, "daily": 1}
FEEDS: dict[str, Callable[[Stream], Stream]] = {
    "dead for 20 days": lambda s: s.failing(CHANGE, CHANGE + 20),
    "thinned to 50%": lambda s: s.failing(CHANGE, kept=0.5),
    "thinned to 75%": lambda s: s.failing(CHANGE, kept=0.75),
    "backlog of 5 days": lambda s: s.backfilled(CHANGE, CHANGE + 5),
    "backlog of 20 days": lambda s: s.backfilled(CHANGE, CHANGE + 20),
    "weekdays only": Stream.on_weekdays,
    "weekly deliveries": lambda s: s.batched(7),
    "monthly deliveries": lambda s: s.batched(30),
    "payment holiday": lambda s: replace(
        s,
        told=s.told
        + 60 * (s.told >= CHANGE) * (s.made < CHANGE + 60) * (s.random.random(len(s.told)) < 0.6),
    ),
}


@dataclass(frozen=True)
class Run:
    regret: float
    unrepaired: float
    events: list[Event]

    def days(self, *kinds: str) -> list[float]:
        return [(e.time - instant(START)) / DAY for e in self.events if e.kind in kinds]

    @property
    def changes(self) -> int:
        return len(self.days("promoted", "rolled_back"))


def run(
    seed: int,
    offset: Offset = OFFSETS["quiet"],
    pace: int = 0,
    *,
    delay: float = 1.0,
    shocks: float = 0.0,
    feed: Callable[[Stream], Stream] = lambda stream: stream,
    days: int = DAYS,
    per_day: int = 2000,
    **settings: object,
) -> Run:
    """`pace` is the days between retrains; `delay` stretches the labels' delay from day 240."""
    random, calendar = np.random.default_rng(seed), np.arange(days)
    made = np.sort(random.uniform(0, days, days * per_day))
    day, logit = made.astype(int), random.normal(-4.0, 1.1, len(made))
    truth = expit(logit + (offset(calendar) + random.normal(-(shocks**2) / 2, shocks, days))[day])
    label = random.random(len(made)) < truth
    wait = random.gamma(2.0, 12.0, len(made)) * np.where(made >= CHANGE, delay, 1.0)
    version = day // (pace or days)
    # A version has learnt the mean offset of the last 60 days that were due when it was made.
    born = np.unique(version) * pace
    learnt = offset(born[:, None] - MATURITY - np.arange(1.0, 61.0)).mean(axis=1)
    learnt += random.normal(0, 0.08, len(born)) * bool(pace)
    score = expit(logit + learnt[version])
    stream = Stream(made, score, label, np.where(label, made + wait, np.inf), random)
    predictions, labels = feed(stream).frames(days)
    if pace:
        predictions["version"] = version
    replay = calwatch.replay(
        predictions, labels, maturity=f"{MATURITY}d", unlabelled="negative", **settings
    )
    served = replay.scored().astype({"id": int}).sort_values("id").probability.to_numpy()
    return Run(_regret(truth, served), _regret(truth, score), replay.events)


def _regret(truth: Floats, served: Floats) -> float:
    return float(
        np.sum(truth * np.log(truth / served) + (1 - truth) * np.log((1 - truth) / (1 - served)))
    )


def regret(seeds: Callable[[], list[int]], only: str) -> None:
    for name, pace in ((name, pace) for name, pace in PACES.items() if only in f"regret {name}"):
        runs = {
            kind: [run(seed, offset, pace) for seed in seeds()] for kind, offset in OFFSETS.items()
        }
        means = {
            k: np.mean([(r.regret, r.unrepaired, r.changes) for r in v], axis=0)
            for k, v in runs.items()
        }
        ours, never, changes = sum(means.values())
        worst = max(r.regret - r.unrepaired for each in runs.values() for r in each)
        print(
            f"Regret, {name}: {ours:.0f} against {never:.0f} ({never / ours:.1f}x) with"
            f" {changes:.0f} changes; at worst {worst:+.0f};",
            *(f"{kind} {mean[0]:.0f}" for kind, mean in means.items()),
            flush=True,
        )


def delays(seeds: Callable[[], list[int]], only: str) -> None:
    for delay in (each for each in (0.6, 1 / 1.4, 1.4) if only in f"delay {each:.2f}"):
        runs = [run(seed, delay=delay) for seed in seeds()]
        named = sum(any(e.cause == "label_delay_changed" for e in r.events) for r in runs)
        print(
            f"Delay x{delay:.2f}: named in {named} of {len(runs)}; regret",
            *(round(r.regret) for r in runs),
            flush=True,
        )


def feeds(seeds: Callable[[], list[int]], only: str) -> None:
    for name, feed in ((name, feed) for name, feed in FEEDS.items() if only in f"feed {name}"):
        runs = [run(seed, feed=feed, days=420) for seed in seeds()]
        print(
            f"Feed {name}: a change in {sum(bool(r.changes) for r in runs)} of {len(runs)}",
            flush=True,
        )


def false_alarms(seeds: Callable[[], list[int]], only: str) -> None:
    for name, pace in PACES.items():
        for shocks in (s for s in (0.0, 0.35) if only in f"false alarms {name} shocks {s}"):
            runs = [run(seed, pace=pace, shocks=shocks, days=MATURITY + 365) for seed in seeds()]
            false = sum(bool(r.days("drift", "promoted")) for r in runs)
            warned = sum(bool(r.days("early_warning", "data_quality")) for r in runs)
            print(
                f"False alarms, {name}, shocks {shocks}: {false} of {len(runs)} years;",
                f"a warning in {warned}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options = parser.parse_args()
    print(f"seed {options.seed}")
    random = np.random.default_rng(options.seed)
    for part in (regret, delays, feeds, false_alarms):
        part(lambda: random.integers(2**32, size=options.runs).tolist(), options.only)


if __name__ == "__main__":
    main()
