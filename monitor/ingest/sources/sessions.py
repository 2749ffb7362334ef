"""Opening a session on a source's database: read-only, in UTC, and with limits on its time."""

import json
import math
import time
from dataclasses import dataclass
from functools import cache
from typing import Any, Self
from urllib.parse import quote

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event

from calwatch.config import Database
from calwatch.core.times import DAY, HOUR, SECOND
from calwatch.store.database import LIBPQ

MYSQL = ("mysql", "mariadb")

_CONNECT_SECONDS = 10
_LOCK_SECONDS = 30
"""Long enough to sit out a table's reload, and short enough to fail within a cycle."""
_FIRST_QUERY, _LATER_QUERY = DAY, HOUR
"""The default `timeout`. A first read covers all history, and a later one only compares."""
_LONGEST_QUERY = 24 * DAY
"""PostgreSQL takes a limit as 32 bits of milliseconds."""
_SQLITE_STEPS = 1_000_000
"""SQLite's instructions between two looks at the clock: some milliseconds."""


@dataclass(frozen=True)
class Timeouts:
    """In whole seconds."""

    connect: int
    lock: int
    query: int

    @classmethod
    def of(cls, source: Database, first: bool) -> Self:
        timeout = source.timeout or (_FIRST_QUERY if first else _LATER_QUERY)
        query = math.ceil(min(timeout, _LONGEST_QUERY) / SECOND)
        return cls(min(query, _CONNECT_SECONDS), min(query, _LOCK_SECONDS), query)


@cache
def engine_of(url: URL, limits: Timeouts) -> Engine:
    if url.get_backend_name() == "sqlite" and "uri" not in url.query:
        # Read-only, so that a mistyped path is an error and not a new database.
        url = url.set(database=f"file:{quote(url.database or '')}")
        url = url.update_query_dict({"mode": "ro", "uri": "true"})
    arguments = {k: v for k, v in _arguments(url, limits).items() if k not in url.query}
    if url.get_driver_name() == "psycopg":
        arguments["client_encoding"] = "utf8"
    elif url.get_backend_name() == "trino":
        given = json.loads(str(url.query.get("session_properties", "{}")))
        arguments["session_properties"] = {"query_max_run_time": f"{limits.query}s"} | given
    return create_engine(url, poolclass=NullPool, hide_parameters=True, connect_args=arguments)


def prepare(connection: Connection, limits: Timeouts) -> None:
    if connection.dialect.name == "postgresql":
        _prepare_postgresql(connection, limits)
    elif connection.dialect.name in MYSQL:
        _prepare_mysql(connection, limits)
    elif connection.dialect.name == "sqlite":
        _prepare_sqlite(connection, limits)


def _arguments(url: URL, limits: Timeouts) -> dict[str, Any]:
    """The driver's options, unless the URL sets them."""
    match url.get_backend_name(), url.get_driver_name():
        case "sqlite", _:
            return {"timeout": limits.lock}
        case "postgresql", "psycopg" | "psycopg2":
            return LIBPQ | {"connect_timeout": limits.connect, "application_name": "calwatch"}
        case "postgresql", "pg8000":
            return {"timeout": limits.query + limits.connect}
        case "mysql" | "mariadb", "pymysql":
            # Its connect_timeout does not cover the wait for the server's greeting.
            return {"connect_timeout": limits.connect, "read_timeout": limits.connect}
        case "mysql" | "mariadb", "mysqldb" | "mysqlconnector" | "mariadbconnector":
            return {"connect_timeout": limits.connect}
        case "trino", _:
            # The server holds a poll for a second before it answers.
            return {"request_timeout": (limits.connect, limits.lock + 1)}
    return {}


def _prepare_postgresql(connection: Connection, limits: Timeouts) -> None:
    connection.exec_driver_sql(f"""
        SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY;
        SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3;
        SET LOCAL lock_timeout = '{limits.lock}s'; SET LOCAL statement_timeout = '{limits.query}s'
    """)
    if connection.dialect.driver == "psycopg":
        from psycopg.types.string import TextLoader

        # Python has no time for 'infinity', or for a year past 9999.
        for name in ("date", "timestamp", "timestamptz"):
            _driver(connection).adapters.register_loader(name, TextLoader)


def _prepare_mysql(connection: Connection, limits: Timeouts) -> None:
    if getattr(connection.dialect, "is_mariadb", False):
        query_limit = f"max_statement_time = {limits.query}"
    else:
        query_limit = f"max_execution_time = {limits.query * 1000}"
    connection.exec_driver_sql("SET SESSION TRANSACTION READ ONLY")
    connection.exec_driver_sql(f"""
        SET time_zone = '+00:00', {query_limit},
        lock_wait_timeout = {limits.lock}, innodb_lock_wait_timeout = {limits.lock}
    """)
    if connection.dialect.driver == "pymysql" and "read_timeout" not in connection.engine.url.query:
        _driver(connection)._read_timeout = limits.query + limits.connect


def _prepare_sqlite(connection: Connection, limits: Timeouts) -> None:
    @event.listens_for(connection, "before_cursor_execute")
    def interrupt_in_time(*_: object) -> None:
        deadline = time.monotonic() + limits.query
        _driver(connection).set_progress_handler(lambda: time.monotonic() > deadline, _SQLITE_STEPS)


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection
