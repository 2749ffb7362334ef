"""Reading from someone else's database: never writing, and never showing its credentials."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    NullPool,
    Row,
    Select,
    column,
    create_engine,
    make_url,
    text,
)
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from calwatch.config import Database
from calwatch.errors import InputError, SourceError
from calwatch.ingest.intake import REQUIRED
from calwatch.tables import RawTable, Reading, fields
from calwatch.tables.reading import Table

Sql = ColumnElement[Any]
Query = Select[*tuple[Any, ...]]

SERVERS = ("postgresql", "trino")
"""The databases whose SQL calwatch knows well enough to have them do the work."""

_ROWS_PER_FETCH = 10_000
_POSTGRESQL = """
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3"""


@dataclass(frozen=True)
class Relation:
    """The columns of a table or query that calwatch reads, under their staged names."""

    connection: Connection
    name: str
    columns: Mapping[str, Sql]


@contextmanager
def connect(source: Database, setting: str) -> Iterator[Connection]:
    """Any failure of the database, while the block runs, becomes a SourceError."""
    url = url_of(source, setting)
    try:
        engine = _engine(url)
    except (ImportError, SQLAlchemyError) as error:
        raise SourceError(
            f"{setting}: the driver for {url.drivername} cannot be loaded"
            f" ({_scrubbed(error, url)}); install it, or calwatch's `postgres` or `trino` extra"
        ) from None
    try:
        with engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql(_POSTGRESQL)
            yield connection
    except Exception as error:
        # Drivers raise their own classes, and their transports', past SQLAlchemy's.
        if not isinstance(error, SQLAlchemyError | OSError) and not _is_the_drivers(error, engine):
            raise
        place = URL.create(url.get_backend_name(), None, None, url.host, url.port, url.database)
        raise SourceError(f"{setting}: {place} cannot be read: {_scrubbed(error, url)}") from None


def url_of(source: Database, setting: str) -> URL:
    try:
        url = make_url(source.url.database_url(f"{setting}.url"))
    except (ArgumentError, ValueError):
        raise SourceError(
            f"{setting}.url: not a database URL, such as postgresql://host/db"
        ) from None
    unnamed = url.drivername in ("postgres", "postgresql")
    return url.set(drivername="postgresql+psycopg") if unnamed else url


def relation(connection: Connection, source: Database, table: Table, reading: Reading) -> Relation:
    name = source.table or f"the query for {table}"
    if source.table is None:
        sql = f"{source.query}".strip().rstrip(";") + "\n"
    else:
        parts = map(connection.dialect.identifier_preparer.quote, source.table.split("."))
        sql = "SELECT * FROM " + (source.table if '"' in source.table else ".".join(parts))
    sql = sql.replace(":", r"\:")
    with connection.execute(text(f"SELECT * FROM ({sql}) source WHERE 1 = 0")) as nothing:
        names = list(nothing.keys())
    rows = text(sql).columns(*map(column, names)).subquery(f"{table}_source")
    header = RawTable(cast(Any, None), name, "", tuple(names), ("varchar",) * len(names))
    declared = fields.declared(table, reading)
    try:
        found = [fields.locate(f, header, table, reading, REQUIRED[table]) for f in declared]
    except InputError as error:
        raise SourceError(str(error)) from None
    columns = {f.target: rows.c[names[int(f.column[1:])]] for f in found if f.column}
    return Relation(connection, name, columns)


def fetch(connection: Connection, query: Query) -> Sequence[Row[*tuple[Any, ...]]]:
    """A small result."""
    if connection.dialect.name in SERVERS:
        return connection.exec_driver_sql(_written_out(connection, query)).all()
    return connection.execute(query).all()


def stream(connection: Connection, query: Query) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    """A large result, some rows at a time."""
    options = {"yield_per": _ROWS_PER_FETCH}
    if connection.dialect.name in SERVERS:
        result = connection.exec_driver_sql(_written_out(connection, query), (), options)
    else:
        result = connection.execute(query, execution_options=options)
    with result:
        yield from result.partitions(_ROWS_PER_FETCH)


def append_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("a", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows(rows)


def spool(connection: Connection, query: Query, path: Path) -> None:
    """Add a query's rows to a CSV file."""
    if connection.dialect.driver != "psycopg":
        append_rows(path, chain.from_iterable(stream(connection, query)))
        return
    # Unlike a cursor, COPY lets PostgreSQL use its parallel workers.
    sql = f"COPY ({_written_out(connection, query)}) TO STDOUT (FORMAT csv)"
    cursor: Any = connection.connection.cursor()
    with closing(cursor), cursor.copy(sql.replace("%%", "%")) as copy, path.open("ab") as target:
        target.writelines(copy)


def _written_out(connection: Connection, query: Query) -> str:
    """With its values in place, where the planner can prune partitions by them."""
    return str(query.compile(connection, compile_kwargs={"literal_binds": True}))


@cache
def _engine(url: URL) -> Engine:
    arguments: dict[str, Any] = {}
    if url.get_backend_name() == "sqlite" and "uri" not in url.query:
        # Read-only, so that a mistyped path is an error and not a new database.
        arguments = {"timeout": 60}
        url = url.set(database=f"file:{quote(url.database or '')}")
        url = url.update_query_dict({"mode": "ro", "uri": "true"})
    elif url.get_driver_name() == "psycopg":
        defaults = {"connect_timeout": 10, "keepalives_idle": 60, "application_name": "calwatch"}
        arguments = {key: value for key, value in defaults.items() if key not in url.query}
        arguments["client_encoding"] = "utf8"
    return create_engine(url, poolclass=NullPool, hide_parameters=True, connect_args=arguments)


def _is_the_drivers(error: Exception, engine: Engine) -> bool:
    package: str = engine.dialect.loaded_dbapi.__name__.partition(".")[0]
    return type(error).__module__.partition(".")[0] == package


def _scrubbed(error: Exception, url: URL) -> str:
    cause = getattr(error, "orig", None) or error
    message = str(getattr(cause, "message", None) or cause).partition("\nLINE ")[0]
    options = (v for values in url.normalized_query.values() for v in values if len(v) > 7)
    for secret in filter(None, (url.password, *options)):
        message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return " ".join(message.split())[:500]
