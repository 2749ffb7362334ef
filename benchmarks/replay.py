"""`replay` with repairs on 13 segments, beside probcal's monitor on the pooled stream."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import CALWATCH, arguments, deliver, deploy, process, stream

PROBCAL = """
import sys, pandas as pd
from probcal.monitor import CalibrationMonitor
rows = pd.read_parquet(f"{sys.argv[1]}/p0.parquet")
rows = rows.merge(pd.read_parquet(f"{sys.argv[1]}/l0.parquet", columns=["id", "label"]))
monitor = CalibrationMonitor()
for _, day in rows.groupby(rows.timestamp.dt.floor("D")):
    monitor.update(day.label.to_numpy(), day.score.to_numpy())
"""


def main() -> None:
    parser = arguments(__doc__, rows=1_000_000)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--alone", action="store_true", help="leave probcal out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        config = deploy(Path(name))
        rows = stream(options.rows, options.days, options.seed, shift=0.4)
        deliver(config.parent / "m0", "0", *rows)
        ours = process(*CALWATCH, "replay", "--json", "--config", config)
        promotions = json.loads(ours.output)["summary"]["m0"]["promotions"]
        print(f"calwatch replay {ours}  ({promotions} promotions)")
        if not options.alone:
            theirs = process(sys.executable, "-c", PROBCAL, config.parent / "m0")
            print(f"probcal         {theirs}\n{theirs.seconds / ours.seconds:.1f}x")


if __name__ == "__main__":
    main()
