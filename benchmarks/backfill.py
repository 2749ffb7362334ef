"""A durable backfill with roll-ups, beside pandas.to_sql of the same rows with their keys."""

import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import NullPool, create_engine, make_url

from benchmarks.measuring import CALWATCH, arguments, day, deliver, deploy, process, stream

TO_SQL = """
import sys, time, pandas, sqlalchemy
engine = sqlalchemy.create_engine(sys.argv[1])
tables = {name: pandas.read_parquet(f"{sys.argv[2]}/{name[0]}0.parquet") for name in ("predictions", "labels")}
started = time.perf_counter()
for name, frame in tables.items():
    with engine.begin() as connection:
        connection.exec_driver_sql(pandas.io.sql.get_schema(frame, name, keys="id", con=connection))
        # pandas is faster through the sqlite3 module than through SQLAlchemy.
        plain = engine.dialect.name == "sqlite"
        target = connection.connection.driver_connection if plain else connection
        frame.to_sql(name, target, if_exists="append", index=False, chunksize=100_000)
print(time.perf_counter() - started)
"""  # noqa: E501


@contextmanager
def empty_database(folder: Path, postgres: str | None) -> Iterator[str]:
    name = f"bench_{uuid.uuid4().hex}"
    if postgres is None:
        yield f"sqlite:///{folder}/{name}.db"
        return
    server = make_url(postgres).set(drivername="postgresql+psycopg")
    with create_engine(server, isolation_level="AUTOCOMMIT", poolclass=NullPool).connect() as admin:
        admin.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield server.set(database=name).render_as_string(hide_password=False)
        finally:
            admin.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


def main() -> None:
    parser = arguments(__doc__, rows=2_000_000)
    parser.add_argument("--postgres", metavar="URL", help="a server to use instead of SQLite")
    parser.add_argument("--alone", action="store_true", help="leave pandas out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with empty_database(folder, options.postgres) as url:
            config = deploy(folder, url)
            deliver(folder / "m0", "0", *stream(options.rows, 180, options.seed))
            ours = process(*CALWATCH, "run", "--once", "--now", day(181), "--config", config)
        print(f"calwatch run --once, with 180 days' decisions {ours}")
        if options.alone:
            return
        with empty_database(folder, options.postgres) as url:
            theirs = process(sys.executable, "-c", TO_SQL, url, folder / "m0")
    print(f"pandas.to_sql                                 {theirs}")
    ratio = float(theirs.output) / ours.seconds
    print(
        f"{ratio:.1f}x: calwatch's whole process against the {float(theirs.output):.1f} s in to_sql"
    )


if __name__ == "__main__":
    main()
