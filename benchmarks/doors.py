"""Every command, endpoint, page and Python call, at a usual size and at ten times it.

The rows span 180 days with a shift half way, and there is a certificate for every tenth row.
"""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import calwatch
from benchmarks.measuring import CALWATCH, START, arguments, deliver, deploy, process, stream
from benchmarks.service import running

DAYS = 180
FILES = "m0/p.parquet m0/l.parquet"
SEGMENTS = ["country", "channel"]

COMMANDS = {
    "init": f"init {FILES} -c proposed.toml",
    "check": f"check {FILES} -s country -s channel",
    "gate": f"gate {FILES} -s channel --tolerance 1 --fit first.json",
    "replay": "replay",
    "run --once, all rows": "run --once",
    "run --once, idle": "run --once",
    "status": "status",
    "events": "events",
    "report": "report -o report.html",
    "apply": "apply m0/p.parquet -o calibrated.parquet",
    "certificates add": "certificates add plans.csv",
    "certificates list": "certificates list",
    "certificates show": "certificates show plan-7",
    "certificates advise": "certificates advise --for 30d --replay",
    "certificates check": "certificates check --calibrator first.json",
    "calibrators list": "calibrators list",
    "calibrators shift": "calibrators shift --from 0.05 --to 0.06",
    "calibrators rollback": "calibrators rollback",
    "backup": "backup backup.db",
    "rebuild": "rebuild",
}
PATHS = (
    "/metrics",
    "/v1/status",
    "/v1/events",
    "/v1/models/m0/figures",
    "/v1/models/m0/calibrator",
    "/v1/models/m0/certificates",
    "/v1/models/m0/certificates/plan-7",
    "/",
    "/models/m0",
    "/models/m0/calibrators",
    "/models/m0/report",
    "/certificates?subject=plan-7",
)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def timings(folder: Path, rows: int, seed: int | None) -> Iterator[tuple[str, float]]:
    first_day = (pd.Timestamp.now("UTC") - START).days - DAYS
    predictions, labels = stream(rows, DAYS, seed, shift=0.5, first_day=first_day)
    config = deploy(folder)
    deliver(folder / "m0", "", predictions, labels)
    plans = predictions.loc[::10, ["score"]].reset_index(drop=True)
    plans = plans.assign(id=[f"plan-{i}" for i in plans.index], lo=0, hi=0.08, buffer=0.1)
    plans.to_csv(folder / "plans.csv", index=False)

    for name, command in COMMANDS.items():
        yield name, process("env", "-C", folder, *CALWATCH, *command.split()).seconds

    with running(config) as daemon:

        def get(path: str) -> None:
            assert daemon.ask(path)[0] == 200, path

        drift = json.loads(daemon.ask("/v1/events?kind=drift")[1])["events"][0]["id"]
        for path in PATHS:
            yield f"GET {path}", seconds(partial(get, path))
        yield "GET /incidents/ID", seconds(partial(get, f"/incidents/{drift}"))

    calls = {
        "check": partial(calwatch.check, segments=SEGMENTS),
        "gate": partial(calwatch.gate, segments=SEGMENTS),
        "replay": partial(calwatch.replay, segments=SEGMENTS, maturity="1d"),
    }
    for name, call in calls.items():
        yield f"calwatch.{name}()", seconds(partial(call, predictions, labels))


def main() -> None:
    options = arguments(__doc__, rows=200_000).parse_args()
    sizes, found = (options.rows, 10 * options.rows), []
    for rows in sizes:
        with TemporaryDirectory() as folder:
            found.append(dict(timings(Path(folder), rows, options.seed)))
    print(f"{'seconds':38}" + "".join(f"{rows:12,}" for rows in sizes))
    for name in found[0]:
        print(f"{name:38}" + "".join(f"{each[name]:12.3f}" for each in found))


if __name__ == "__main__":
    main()
