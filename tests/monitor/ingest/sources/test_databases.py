"""Each database's own types, names, locks and errors."""

import os
import socket
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import TIMESTAMP, Date, DateTime, make_url
from sqlalchemy.dialects import mssql, mysql

from calwatch.config import Database
from calwatch.config.values import Secret
from calwatch.core.times import instant
from calwatch.cycle import run_cycle
from calwatch.errors import SourceError, StoreError
from calwatch.ingest.sources import database, ranges
from calwatch.store import Store, models
from tests.servers import MariaDB, Webhook
from tests.sites import Site, day, portfolio
from tests.upstream import Upstream

ROWS = portfolio(days=3, per_day=24)


@pytest.fixture(scope="module")
def server():
    with MariaDB() as started:
        yield started


@pytest.fixture
def mariadb(server):
    return server.new_database()


@pytest.fixture
def sqlite(tmp_path):
    (tmp_path / "up.db").touch()
    return f"sqlite:///{tmp_path}/up.db"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return Site(tmp_path / "files", "sqlite:///files.db")


def failure(site):
    with site.store() as store:
        return run_cycle(store, site.config, instant(day(4))).failures["m"]


def record(site):
    with site.read() as connection:
        return models.find(connection, "m")


def ask(url, sql="SELECT 1", first=False, **settings):
    source = Database.model_validate({"url": url, "table": "t"} | settings)
    with database.connect(source, "source", first) as connection:
        return connection.exec_driver_sql(sql).scalar()


@pytest.mark.parametrize("kind", ["TIMESTAMP", "DATETIME"])
def test_mariadbs_own_types_give_what_files_do(mariadb, site, files, monkeypatch, kind):
    monkeypatch.setattr(ranges, "_SMALL", 10)
    upstream, zone = Upstream(mariadb), "America/Chicago"
    upstream.execute(f"CREATE TABLE predictions (id BINARY(16), timestamp {kind}(6), score DOUBLE)")
    upstream.execute(f"CREATE TABLE labels (id BINARY(16), timestamp {kind}(6), label BIT(1))")
    ids = {name: uuid.uuid5(uuid.NAMESPACE_URL, name) for name in ROWS[0].id}
    # A TIMESTAMP is written in the session's zone, and a DATETIME is in the model's.
    written_in = "Asia/Kolkata" if kind == "TIMESTAMP" else zone

    def insert(table, rows, value):
        times = rows.timestamp.dt.tz_convert(written_in).dt.strftime("%F %T.%f")
        cells = zip((ids[name].bytes for name in rows.id), times, rows[value].tolist(), strict=True)
        with upstream.transaction() as connection:
            connection.exec_driver_sql(f"INSERT INTO {table} VALUES (%s, %s, %s)", list(cells))

    insert("predictions", ROWS[0], "score")
    insert("labels", ROWS[1][:-5], "label")
    upstream.url = mariadb.replace("+pymysql", "")
    site.configure(timezone=zone, period="1h", **upstream.sources).cycle(4)
    insert("labels", ROWS[1][-5:], "label")
    site.cycle(4.01)
    site.cycle(9)
    files.configure(timezone=zone, period="1h")
    files.feed(ROWS[0].drop(columns="amount"), ROWS[1]).cycle(9)
    assert site.rollups() == files.rollups()
    assert (record(site).labels, record(site).set_aside) == (len(ROWS[1]), 0)


def test_a_binary_id_matches_its_hexadecimal_digits_in_a_file(sqlite, site):
    upstream = Upstream(sqlite)
    upstream.insert("predictions", ROWS[0][:1].assign(id=[b"\xab\x00"]))
    site.configure(predictions=upstream.source("predictions")).drop("l.csv", "id,label\nab00,1\n")
    site.cycle(4)
    assert (record(site).labels, record(site).unmatched) == (1, 0)


@pytest.mark.parametrize("warehouse", [False, True])
@pytest.mark.parametrize("time", ["infinity", "-infinity", "12026-01-01", "0044-03-15 BC"])
def test_a_time_that_python_cannot_hold_is_one_bad_row(postgres, site, time, warehouse):
    upstream, (predictions, labels) = Upstream(postgres), ROWS
    upstream.feed(predictions[:0], labels[:0])
    upstream.execute(f"INSERT INTO predictions (id, timestamp, score) VALUES ('x', '{time}', 0.5)")
    upstream.feed(predictions[:-1], labels)
    site.configure(warehouse=warehouse, **upstream.sources).cycle(4)
    upstream.insert("predictions", predictions[-1:])
    site.cycle(4)
    assert (record(site).predictions, record(site).set_aside) == (len(predictions), 1)


@pytest.mark.parametrize(
    ("name", "lock", "warehouse"),
    [
        ("postgres", "LOCK TABLE labels", False),
        ("postgres", "LOCK TABLE labels", True),
        ("mariadb", "LOCK TABLES labels WRITE", False),
        ("sqlite", "BEGIN EXCLUSIVE", False),
    ],
)
def test_a_locked_table_fails_the_cycle_and_the_next_reads_it(request, site, name, lock, warehouse):
    upstream = Upstream(request.getfixturevalue(name)).feed(*ROWS)
    sources = {table: source | {"timeout": "1s"} for table, source in upstream.sources.items()}
    site.configure(warehouse=warehouse, **sources)
    with upstream.transaction() as holder:
        holder.exec_driver_sql(lock)
        assert "`timeout` is 1 s" in failure(site)
    site.cycle(4)
    assert record(site).predictions == len(ROWS[0])


@pytest.mark.parametrize(
    ("name", "sql"),
    [
        ("postgres", "SELECT pg_sleep(60)"),
        ("mariadb", "SELECT sum(crc32(seq)) FROM seq_1_to_10000000000"),
        (
            "sqlite",
            "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n",
        ),
    ],
)
def test_a_slow_query_is_stopped(request, name, sql):
    with pytest.raises(SourceError, match="`timeout` is 1 s"):
        ask(request.getfixturevalue(name), sql, first=True, timeout="1s")


def test_by_default_a_lock_is_waited_for_briefly_and_a_first_read_for_long(postgres):
    assert ask(postgres, "SHOW lock_timeout", first=True) == "30s"
    assert ask(postgres, "SHOW statement_timeout", first=True) == "1d"
    assert ask(postgres, "SHOW statement_timeout") == "1h"


def test_a_query_may_take_longer_than_connecting_may(mariadb, monkeypatch):
    monkeypatch.setattr("calwatch.ingest.sources.sessions._CONNECT_SECONDS", 1)
    assert ask(mariadb, "SELECT sleep(1.2)") == 0


@pytest.mark.parametrize("backend", ["postgresql", "mysql", "trino"])
def test_a_server_that_never_answers_is_given_up(backend):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{backend}://reader@127.0.0.1:{silent.getsockname()[1]}/db"
        with pytest.raises(SourceError, match="`timeout` is 1 s"):
            ask(url, timeout="1s")


def test_trino_is_told_the_limit_beside_the_urls_own_properties():
    with Webhook(lambda post: 400) as trino, pytest.raises(SourceError):
        ask(f'trino://reader@127.0.0.1:{trino.port}/hive?session_properties={{"a":"b"}}')
    assert trino.posts[0].headers["X-Trino-Session"] == "query_max_run_time=3600s,a=b"


def test_a_query_cannot_write_on_mariadb(mariadb):
    Upstream(mariadb).feed(*ROWS)
    with pytest.raises(SourceError, match="READ ONLY"):
        ask(mariadb, "DELETE FROM labels")


@pytest.mark.parametrize("name", ["postgres", "mariadb"])
@pytest.mark.parametrize(
    "login",
    [
        {"username": "zed", "password": "zed2"},
        {"username": None, "query": {"user": "zed"}},
        {"query": {"options": "-c zed=1"}},
        {"query": {"connect_timeout": "zed"}},
    ],
)
def test_an_error_shows_no_user_password_or_option(request, name, login):
    url = make_url(request.getfixturevalue(name))._replace(username=login.get("username", "root"))
    with pytest.raises(SourceError) as refusal:
        ask(url.set(**login).render_as_string(hide_password=False))
    assert "zed" not in str(refusal.value).replace("unrecognized", "")


def test_nor_does_a_stores_error_show_a_user_from_the_environment(postgres, monkeypatch):
    monkeypatch.setenv("PGUSER", "zed")
    url = make_url(postgres)._replace(username=None).render_as_string(hide_password=False)
    with pytest.raises(StoreError, match=r'"\*\*\*"') as refusal:
        Store(Secret(url))
    assert "zed" not in str(refusal.value)


@pytest.mark.parametrize(
    ("dialect", "name", "sql"),
    [
        (mssql, "[dbo].[my.scores]", "[dbo].[my.scores]"),
        (mssql, "dbo.my scores", "dbo.[my scores]"),
        (mysql, "`my-project.risk.scores`", "`my-project.risk.scores`"),
        (mysql, "my-project.risk.order", "`my-project`.risk.`order`"),
    ],
)
def test_a_name_is_quoted_once(dialect, name, sql):
    assert database.quoted(name, dialect.dialect()) == sql


@pytest.mark.parametrize(
    ("sample", "start", "kind"),
    [
        (datetime(2026, 5, 5, 5, tzinfo=UTC), "2026-01-02 00:00:00+00:00", TIMESTAMP),
        (datetime.fromisoformat("2026-05-05 05:00"), "2026-01-02 00:00:00", DateTime),
        (date(2026, 5, 5), "2026-01-02", Date),
    ],
)
def test_a_column_is_compared_with_its_own_type(sample, start, kind):
    bound = ranges.midnight("2026-01-02", sample)
    assert (str(bound.value), type(bound.type)) == (start, kind)


def test_a_changed_sqlite_file_is_seen_where_ctime_is_its_creation(sqlite, site, monkeypatch):
    def as_on_windows(path, **options):
        status = os.stat(path, **options)  # noqa: PTH116
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ctime_ns": 0})

    monkeypatch.setattr(Path, "stat", as_on_windows)
    site.configure(**Upstream(sqlite).feed(*ROWS).sources).cycle(4)
    with closing(sqlite3.connect(make_url(sqlite).database)) as file, file:
        file.execute("UPDATE labels SET id = 'zz' WHERE id = 'p1'")
    site.cycle(4)
    assert record(site).unmatched == 1
