"""A cycle with 10,000 new predictions and labels, beside reloading and recomputing in pandas."""

import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from benchmarks.measuring import CALWATCH, arguments, day, deliver, deploy, process, stream

DAYS = 100
NEW_ROWS = 10_000
CYCLES = 5


def figures(group: pd.DataFrame) -> tuple[float, ...]:
    p, y = group.score.to_numpy(), group.label.to_numpy()
    bucket = np.searchsorted(np.quantile(p, np.linspace(0, 1, 11))[1:-1], p, side="right")
    ece = np.abs(np.bincount(bucket, p - y)).sum() / len(p)
    auc = roc_auc_score(y, p) if 0 < y.sum() < len(y) else np.nan
    return ece, brier_score_loss(y, p), log_loss(y, p, labels=[0, 1]), auc


def in_pandas(folder: Path, predictions: pd.DataFrame, labels: pd.DataFrame) -> float:
    """Seconds to read both tables from SQLite and compute the figures by day and segment."""
    with closing(sqlite3.connect(folder / "pandas.db")) as db:
        predictions.to_sql("predictions", db, index=False)
        labels.to_sql("labels", db, index=False)
        started = time.perf_counter()
        rows = pd.read_sql("SELECT * FROM predictions", db)
        rows = rows.merge(pd.read_sql("SELECT id, label FROM labels", db))
    rows["day"] = rows.timestamp.str[:10]
    for keys in (["day"], ["day", "country"], ["day", "channel"]):
        for _, group in rows.groupby(keys):
            figures(group)
    return time.perf_counter() - started


def main() -> None:
    parser = arguments(__doc__, rows=1_000_000)
    parser.add_argument("--alone", action="store_true", help="leave pandas out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        once = (*CALWATCH, "run", "--once", "--json", "--config", deploy(folder), "--now")
        history = stream(options.rows, DAYS, options.seed)
        deliver(folder / "m0", "0", *history)
        print(f"backfill of {options.rows:,} rows {process(*once, day(DAYS))}")
        runs = []
        for i in range(1, CYCLES + 1):
            seed = options.seed and options.seed + i
            deliver(folder / "m0", str(i), *stream(NEW_ROWS, 1, seed, first_day=DAYS + i - 1))
            runs.append(process(*once, day(DAYS + i)))
        ours = statistics.median(json.loads(run.output)["seconds"] for run in runs)
        print(f"a cycle that closes a period: {ours:.3f} s (median); its process {runs[-1]}")
        if not options.alone:
            theirs = in_pandas(folder, *history)
            print(f"pandas, reloading and recomputing: {theirs:.1f} s\n{theirs / ours:.0f}x")


if __name__ == "__main__":
    main()
