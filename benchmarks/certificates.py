"""Checking certificates beside treecf's check_certificate, and how well buffer advice holds.

The plans are treecf's own, for the hotel_bookings model of the public streams, repeated under
other subjects to make up the numbers.
"""

import json
import os
import time
import warnings
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import treecf

import calwatch
from benchmarks.measuring import CALWATCH, arguments, process
from calwatch.calibrators import Calibrator, write
from calwatch.certificates import advising, intake, ledger
from calwatch.certificates.parsing import parse
from calwatch.config import load
from calwatch.engine.certificates.advice import Aim
from calwatch.engine.logodds import expit
from calwatch.store import Store
from calwatch.times import DAY

REPAIR = Calibrator((), {"hotel": {"Resort Hotel": 0.2}}).shifted(0.5)


def real_plans(stream: Path) -> tuple[treecf.Explainer, list[dict[str, Any]]]:
    model = lightgbm.Booster(model_file=stream / "model.txt")
    frame = pd.read_parquet(stream / "features.parquet").sample(5000, random_state=0)
    coded = frame[model.feature_name()].apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    features = coded.to_numpy(float)
    with warnings.catch_warnings(action="ignore"):
        explainer = treecf.Explainer(model, features)
    target = treecf.Target.calibrated(Calibrator(), op="<=", value=0.15, buffer_logit=0.2)
    declined = features[model.predict(features) > 0.35][:100]
    return explainer, [
        explainer.certificate(x, explainer.explain(x, target, seed=0), target) for x in declined
    ]


def wrapped(plans: list[dict[str, Any]], count: int) -> Iterator[dict[str, Any]]:
    for n, plan in enumerate(islice(cycle(plans), count)):
        own = plan | {"factual": {"x": [*plan["factual"]["x"][:-1], n]}}
        hotel = ("City Hotel", "Resort Hotel")[n % 3 == 0]
        yield {"subject": f"s{n}", "segment": {"hotel": hotel}, "certificate": own}


def report(what: str, count: int, seconds: float, peer: float) -> None:
    print(f"{what:52} {seconds:7.2f} s {count / seconds:12,.0f}/s {count / seconds / peer:8,.0f}x")


def from_a_file(folder: Path, plans: list[dict[str, Any]], count: int, peer: float) -> None:
    with (folder / "plans.jsonl").open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in wrapped(plans, count))
    write(folder / "new.json", REPAIR)
    check = ("certificates", "check", folder / "plans.jsonl", "--calibrator", folder / "new.json")
    run = process(*CALWATCH, *check, "--json")
    report(
        f"check --json, {count:,} from a file ({run.megabytes:.0f} MB)",
        count,
        run.cpu_seconds,
        peer,
    )


def stored(folder: Path, url: str, plans: list[dict[str, Any]], count: int, peer: float) -> None:
    config = folder / "calwatch.toml"
    config.write_text(f'store = "{url}"\n[models.m]\nmaturity = "1d"\nsegments = ["hotel"]\n')
    settings = load(config)
    with Store(settings.store) as store:
        records = (found for record in wrapped(plans, count) for found in parse(record, "plans"))
        started = time.perf_counter()
        with store.write("m") as connection:
            intake.add(connection, settings.model("m"), records, 0)
        report(f"add {count:,}", count, time.perf_counter() - started, peer)
        for calibrator in (REPAIR, Calibrator()):
            started = time.perf_counter()
            with store.write("m") as connection:
                changed = sum(ledger.recheck(connection, "m", "", calibrator, 0).newly.values())
            seconds = time.perf_counter() - started
            report(f"re-check and commit, {changed:,} verdicts changed", count, seconds, peer)
        started = time.perf_counter()
        with store.read() as connection:
            ledger.counts(connection, "m", 0)
        report("count by verdict", count, time.perf_counter() - started, peer)
    commands = [
        ("certificates", "check", "--calibrator", folder / "new.json"),
        ("calibrators", "shift", "--offset", "0.5"),
        ("certificates", "show", "s7"),
    ]
    for command in commands:
        run = process(*CALWATCH, *command, "--config", config)
        report(
            f"{command[0]} {command[1]}, the process ({run.megabytes:.0f} MB)",
            count,
            run.seconds,
            peer,
        )


def drifting(random: np.random.Generator, days: int = 1460, per_day: int = 300) -> pd.DataFrame:
    """Predictions whose true log-odds offset jumps about once a quarter."""
    jumps = (random.random(days) < 1 / 90) * random.normal(0, 0.35, days)
    day = np.repeat(np.arange(days), per_day)
    z = random.normal(-2, 1, len(day))
    label = random.random(len(day)) < expit(z + np.cumsum(jumps)[day])
    at = pd.Timestamp("2022-01-01") + pd.to_timedelta(day, unit="D")
    return pd.DataFrame(
        {"id": np.arange(len(day)), "timestamp": at, "score": expit(z), "label": label}
    )


def advice_holds(streams: int, seed: int | None) -> None:
    random, tests = np.random.default_rng(seed), []
    for _ in range(streams):
        (model,) = calwatch.replay(drifting(random), maturity="1d", period="7d").models
        entries = model.judge.dossier.entries
        past = advising.Past.of(entries, entries[0].since + 1460 * DAY)
        asked = [advising.advise(past, [Aim(0, 0.05, {})], share, 60 * DAY) for share in (0.8, 0.9)]
        tests.append(
            [(a.backtest.buffer, a.backtest.kept, a.kept_by[0]) for a in asked if a.backtest]
        )
    for share, (buffer, kept, bare) in zip((0.8, 0.9), np.transpose(tests, (1, 2, 0)), strict=True):
        print(
            f"advice for {share:.0%} over 60 days, from years 1-2 of {streams} replays: mean buffer"
            f" {buffer.mean():.2f}, kept {kept.mean():.1%} in years 3-4 (worst {kept.min():.0%});"
            f" with no buffer {bare.mean():.1%}"
        )


def main() -> None:
    parser = arguments(__doc__, 1_000_000)
    parser.add_argument("--streams", type=Path, default=os.environ.get("CALWATCH_STREAMS"))
    parser.add_argument("--store", default="sqlite:///calwatch.db", help="an empty one")
    parser.add_argument("--replays", type=int, default=30)
    options = parser.parse_args()
    if options.streams is None:
        parser.error("name the public streams' folder with --streams or CALWATCH_STREAMS")
    explainer, plans = real_plans(options.streams / "hotel_bookings")
    started = time.process_time()
    for plan in plans * 5:
        explainer.check_certificate(plan)
    peer = len(plans) * 5 / (seconds := time.process_time() - started)
    report("treecf's check_certificate, in memory", len(plans) * 5, seconds, peer)
    with TemporaryDirectory() as folder:
        for count in (options.rows // 50, options.rows // 5):
            from_a_file(Path(folder), plans, count, peer)
        stored(Path(folder), options.store, plans, options.rows, peer)
    if options.replays:
        advice_holds(options.replays, options.seed)


if __name__ == "__main__":
    main()
