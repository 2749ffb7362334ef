"""`check` by day and segment, as a whole process, beside pandas with scikit-learn and DuckDB."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import CALWATCH, Run, arguments, process, stream

FIGURES = ("n", "ece", "brier", "log_loss", "auc")

PANDAS = """
import json, sys, numpy as np, pandas as pd
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
read = pd.read_csv if sys.argv[1].endswith("csv") else pd.read_parquet
rows = read(sys.argv[1]).merge(read(sys.argv[2])[["id", "label"]], on="id")
rows["day"] = pd.to_datetime(rows.timestamp, format="ISO8601").dt.floor("D")
def figures(group):
    p, y = group.score.to_numpy(), group.label.to_numpy()
    w = group.sample_weight.to_numpy() if "sample_weight" in group else None
    edges = np.quantile(p if w is None else p.repeat(w.astype(int)), np.linspace(0, 1, 11))
    bucket = np.searchsorted(edges[1:-1], p, side="right")
    gaps = np.bincount(bucket, p - y if w is None else w * (p - y))
    ece = np.abs(gaps).sum() / (len(p) if w is None else w.sum())
    auc = roc_auc_score(y, p, sample_weight=w) if 0 < y.sum() < len(y) else None
    brier = brier_score_loss(y, p, sample_weight=w)
    return len(p), ece, brier, log_loss(y, p, sample_weight=w, labels=[0, 1]), auc
found = [figures(rows)]
for keys in (["country"], ["channel"], ["day"], ["day", "country"], ["day", "channel"]):
    found += [figures(group) for _, group in rows.groupby(keys)]
print(json.dumps(found))
"""

# One sort for each grouping gives both the ranks for AUC and the quantile buckets. Its edges are
# exact tenths where numpy's are rounded, so in a few groups one row changes bucket, and ECE moves.
DUCKDB = """
import json, sys, duckdb
db = duckdb.connect(config={"preserve_insertion_order": False})
db.execute(f'''SET enable_progress_bar = false; CREATE TABLE t AS
    SELECT score p, label::TINYINT y, country, channel,
        (epoch_us(p.timestamp::TIMESTAMPTZ) // 86400000000)::SMALLINT AS day
    FROM '{sys.argv[1]}' p JOIN '{sys.argv[2]}' l USING (id)''')
found = []
for keys in ("", "country", "channel", "day", "day, country", "day, channel"):
    by, listed = f"PARTITION BY {keys}" if keys else "", f"{keys}," if keys else ""
    found += db.execute(f'''
        WITH ranked AS (
            SELECT {listed} p, y, rank() OVER w AS low, cume_dist() OVER w AS high
            FROM t WINDOW w AS ({by} ORDER BY p)
        ), sizes AS (SELECT {listed} count(*) AS size FROM t GROUP BY ALL
        ), buckets AS (
            SELECT {listed} least(9, 10 * ((high * size)::INT - 1) // (size - 1)) AS bucket,
                count(*) n, sum(y) k, abs(sum(p - y)) gap, sum((p - y) * (p - y)) squares,
                -sum(ln(CASE WHEN y = 1 THEN p ELSE 1 - p END)) loss,
                sum(y * (low + high * size) / 2) ranks
            FROM ranked {f"JOIN sizes USING ({keys})" if keys else ", sizes"} GROUP BY ALL)
        SELECT sum(n), sum(gap) / sum(n), sum(squares) / sum(n), sum(loss) / sum(n),
            (sum(ranks) - sum(k) * (sum(k) + 1) / 2) / nullif(sum(k) * sum(n - k), 0)
        FROM buckets {f"GROUP BY {keys} ORDER BY {keys}" if keys else ""}''').fetchall()
print(json.dumps(found))
"""


def fastest(repeats: int, *command: object) -> Run:
    return min((process(*command) for _ in range(repeats)), key=lambda run: run.seconds)


def write(
    folder: Path, kind: str, rows: int, seed: int | None, weighted: bool = False
) -> list[Path]:
    paths = [folder / f"predictions.{kind}", folder / f"labels.{kind}"]
    frames = stream(rows, 180, seed)
    if weighted:
        frames[0]["sample_weight"] = np.random.default_rng(seed).choice([1.0, 2.0, 5.0], rows)
    for frame, path in zip(frames, paths, strict=True):
        getattr(frame, f"to_{kind}")(path, index=False)
    return paths


def main() -> None:
    parser = arguments(__doc__, rows=2_000_000)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--weighted", action="store_true", help="give the rows sample weights")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = write(Path(folder), options.format, options.rows, options.seed, options.weighted)
        by = ["--segment", "country", "--segment", "channel", "--period", "1d"]
        ours = fastest(options.repeats, *CALWATCH, "check", *paths, *by, "--json")
        print(f"calwatch check        {ours}")
        found = [[r[name] for name in FIGURES] for r in json.loads(ours.output)["results"]]
        peers = {"pandas, scikit-learn": PANDAS} | ({} if options.weighted else {"DuckDB": DUCKDB})
        for name, script in () if options.alone else peers.items():
            theirs = fastest(options.repeats, sys.executable, "-c", script, *paths)
            gaps = np.abs(np.array(found, float) - np.array(json.loads(theirs.output), float))
            print(
                f"{name:21} {theirs}  {theirs.seconds / ours.seconds:.1f}x our time,"
                f" {theirs.cpu_seconds / ours.cpu_seconds:.1f}x our CPU;"
                f" figures differ by {np.nanmax(gaps):.0e} at most"
            )


if __name__ == "__main__":
    main()
