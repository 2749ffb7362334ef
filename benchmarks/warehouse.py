"""The monitor's memory and time in warehouse mode, as the same 30 days hold more and more rows.

    python -m benchmarks.warehouse postgresql://user@host/postgres [--trino-home ENV] [--rows N]...

It makes a database of its own on that server. With --trino-home, Trino does the work.
"""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import CALWATCH, START, day, process
from tests.trino_cluster import Trino
from tests.upstream import Upstream, new_database

DAYS = 30


def add_days(upstream: Upstream, first: int, last: int, per_day: int) -> None:
    """Text ids, 13 segments, and a label for each prediction within a day."""
    upstream.execute(f"""
        CREATE UNLOGGED TABLE IF NOT EXISTS predictions
            (id text, timestamp timestamptz, score float8, country text, channel text);
        CREATE UNLOGGED TABLE IF NOT EXISTS labels (id text, timestamp timestamptz, label int);
        WITH made AS (
            INSERT INTO predictions
            SELECT 'p' || i, to_timestamp({START.timestamp()} + i * 86400::float8 / {per_day}),
                1 / (1 + exp(5.3 - 4 * random())), 'c' || mod(i, 10), 'k' || mod(i, 3)
            FROM generate_series({first * per_day}, {last * per_day - 1}) i
            RETURNING id, timestamp, score
        )
        INSERT INTO labels
        SELECT id, timestamp + random() * interval '1 day', (random() < score)::int FROM made;
        ANALYZE predictions, labels""")


def measure(upstream: Upstream, rows: int, folder: Path) -> None:
    config, per_day = folder / f"{rows}.toml", rows // DAYS
    sources = "".join(
        f'{table} = {{ url = "{source["url"]}", table = "{source["table"]}" }}\n'
        for table, source in upstream.sources.items()
    )
    config.write_text(
        f'store = "sqlite:///{rows}.db"\n[models.m]\n{sources}maturity = "1d"\n'
        'warehouse = { final_after = "4d" }\nsegments = ["country", "channel"]\n'
    )
    steps = (("first cycle", 0, DAYS), ("one more day", DAYS, DAYS + 1))
    for step, first, last in steps:
        add_days(upstream, first, last, per_day)
        run = process(*CALWATCH, "run", "--once", "-c", config, "--now", day(last))
        status = json.loads(process(*CALWATCH, "status", "-c", config, "--json").output)
        assert status["models"]["m"]["predictions"] == last * per_day
        size = (folder / f"{rows}.db").stat().st_size / 2**20
        print(f"{rows:>12,} rows  {step:13} {run}  store {size:5.1f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("--trino-home", help="a conda environment with trino-server")
    parser.add_argument("--rows", type=int, action="append")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        url = through = stack.enter_context(new_database(options.server))
        if options.trino_home:
            trino = Trino(options.trino_home, folder, url, gigabytes=14, brief=False)
            through = stack.enter_context(trino).url
        for rows in options.rows or (1_000_000, 20_000_000):
            measure(Upstream(url, through, schema=f"rows_{rows}"), rows, folder)


if __name__ == "__main__":
    main()
