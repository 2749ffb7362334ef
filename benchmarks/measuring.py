"""What the speed benchmarks share: a simulated stream, and timing a whole process."""

import argparse
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-01", tz="UTC")
CALWATCH = (sys.executable, "-m", "calwatch")


def arguments(description: str | None, rows: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rows", type=int, default=rows)
    parser.add_argument("--seed", type=int, help="by default a fresh one")
    return parser


def stream(
    rows: int, days: float, seed: int | None, shift: float = 0.0, first_day: float = 0.0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Predictions with random text ids in 13 segments, and their labels, shuffled.

    The log-odds `shift` begins half way. Labels come within a day.
    """
    random = np.random.default_rng(seed)
    at = np.sort(random.uniform(0, days, rows))
    logit = random.normal(-3.3, 1.1, rows)
    truth = 1 / (1 + np.exp(-(logit + shift * (at > days / 2))))
    ids = pd.array(np.char.mod("%016x", random.integers(0, 2**63, rows)), dtype="string")
    made = (START + pd.to_timedelta(first_day + at, unit="D")).floor("ms")
    countries = ["AT", "BE", "CH", "DE", "ES", "FR", "IT", "NL", "PL", "SE"]
    predictions = pd.DataFrame(
        {
            "id": ids,
            "timestamp": made,
            "score": 1 / (1 + np.exp(-logit)),
            "country": random.choice(countries, rows),
            "channel": random.choice(["app", "shop", "web"], rows),
        }
    )
    labels = pd.DataFrame(
        {
            "id": ids,
            "label": (random.random(rows) < truth).astype("int8"),
            "timestamp": made + pd.to_timedelta(random.integers(0, 86_400, rows), unit="s"),
        }
    )
    return predictions, labels.sample(frac=1, random_state=random)


def deploy(folder: Path, store: str = "sqlite:///calwatch.db", models: int = 1) -> Path:
    """Write a config whose models read p*.parquet and l*.parquet from folders m0, m1, ..."""
    sections = []
    for i in range(models):
        (folder / f"m{i}").mkdir(parents=True, exist_ok=True)
        sections.append(
            f'[models.m{i}]\npredictions = "m{i}/p*.parquet"\nlabels = "m{i}/l*.parquet"\n'
            'maturity = "1d"\nsegments = ["country", "channel"]\n'
        )
    config = folder / "calwatch.toml"
    config.write_text(f'store = "{store}"\n' + "".join(sections))
    return config


def deliver(folder: Path, name: str, predictions: pd.DataFrame, labels: pd.DataFrame) -> None:
    predictions.to_parquet(folder / f"p{name}.parquet", index=False)
    labels.to_parquet(folder / f"l{name}.parquet", index=False)


def day(number: float) -> str:
    return (START + pd.Timedelta(days=number)).isoformat()


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s  {self.cpu_seconds:7.2f} s CPU  {self.megabytes:6.0f} MB"


def process(*command: object) -> Run:
    """Run a command to its end. GNU time starts it, as a child of ours would begin at our size."""
    started = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%U %S %M", *map(str, command)], capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(done.stderr)
    user, system, kilobytes = map(float, done.stderr.splitlines()[-1].split())
    return Run(seconds, user + system, kilobytes / 1024, done.stdout)
