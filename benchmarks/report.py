"""`check --html` beside `check`, as whole processes, and the daemon's pages on the same rows."""

import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.check import fastest
from benchmarks.measuring import CALWATCH, arguments, day, deliver, deploy, process, stream
from calwatch.config import load
from calwatch.service.pages.routes import Pages
from calwatch.store import Store

DAYS = 365


def reports(folder: Path, repeats: int) -> None:
    paths, report = [folder / "m0" / "p.parquet", folder / "m0" / "l.parquet"], folder / "r.html"
    segments = ["--segment", "country", "--segment", "channel"]
    for name, options in {"plain": [], "by segment": segments}.items():
        alone = fastest(repeats, *CALWATCH, "check", *paths, *options)
        both = fastest(repeats, *CALWATCH, "check", *paths, *options, "--html", report)
        print(f"check, {name:<10}         {alone}")
        print(
            f"check, {name:<10}  --html {both}  {both.seconds / alone.seconds:.2f}x"
            f" ({both.cpu_seconds / alone.cpu_seconds:.2f}x CPU),"
            f" {report.stat().st_size / 1e6:.2f} MB"
        )


def pages(config: Path) -> None:
    process(*CALWATCH, "run", "--once", "--config", config, "--now", day(DAYS + 1))
    report = config.with_name("stored.html")
    print(f"report, from the store    {process(*CALWATCH, 'report', '-c', config, '-o', report)}")
    settings = load(config)
    with Store(settings.store) as store:
        site = Pages(store, settings)
        for name, page in {"overview": site.overview, "model": partial(site.model, "m0")}.items():
            for visit in ("first", "again"):
                wall, cpu = time.perf_counter(), time.process_time()
                page()
                wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
                print(f"{name + ' page,':<15} {visit:<9} {wall:7.3f} s  {cpu:7.3f} s CPU")


def main() -> None:
    parser = arguments(__doc__, rows=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        config = deploy(Path(name))
        deliver(Path(name) / "m0", "", *stream(options.rows, DAYS, options.seed, shift=0.4))
        reports(Path(name), options.repeats)
        pages(config)


if __name__ == "__main__":
    main()
