"""How long the quick commands take, beside importing pandas, and what an idle cycle costs."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import CALWATCH, arguments, day, deliver, deploy, process, stream
from calwatch.config import load
from calwatch.core.times import instant
from calwatch.cycle import run_cycle
from calwatch.store import Store

DAYS = 10
REPEATS = 9


def idle_seconds(config: Path) -> float:
    settings, now = load(config), instant(day(DAYS))
    with Store(settings.store) as store:
        run_cycle(store, settings, now)
        return statistics.median(run_cycle(store, settings, now).seconds for _ in range(51))


def fleet(folder: Path, models: int, rows: int, seed: int | None) -> Path:
    """Models of 50 segments each."""
    config = deploy(folder, models=models)
    predictions, labels = stream(rows, DAYS, seed)
    predictions["country"] = [f"c{i % 47}" for i in range(rows)]
    for i in range(models):
        deliver(folder / f"m{i}", "0", predictions, labels)
    return config


def main() -> None:
    options = arguments(__doc__, rows=10_000).parse_args()
    with tempfile.TemporaryDirectory() as name:
        configs = {n: fleet(Path(name, str(n)), n, options.rows, options.seed) for n in (1, 100)}
        for models, config in configs.items():
            print(f"idle cycle, {models:3} models   {1000 * idle_seconds(config):6.2f} ms")
        commands = {
            "import pandas": (sys.executable, "-c", "import pandas"),
            "--help": (*CALWATCH, "--help"),
            "status, 1 model": (*CALWATCH, "status", "--config", configs[1]),
            "status, 100 models": (*CALWATCH, "status", "--config", configs[100]),
        }
        for title, command in commands.items():
            seconds = statistics.median(process(*command).seconds for _ in range(REPEATS))
            print(f"{title:24} {seconds:6.2f} s")


if __name__ == "__main__":
    main()
