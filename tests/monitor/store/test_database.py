import signal
import subprocess
import sys
import threading

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine, inspect, text

from calwatch.config.values import Secret
from calwatch.errors import ConfigError, StoreError
from calwatch.migrations import configuration
from calwatch.store import Store, models
from calwatch.store.database import REVISION
from calwatch.store.schema import metadata
from tests.monitor.store.released import schema_0001


@pytest.mark.parametrize("released", [True, False])
def test_new_and_migrated_stores_have_the_declared_schema(store_url, released):
    if released:
        url = store_url.replace("postgresql:", "postgresql+psycopg:")
        with create_engine(url, poolclass=NullPool).begin() as connection:
            schema_0001.create(connection)
    with Store(Secret(store_url)) as store, store.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "calwatch_schema"})
        # These two are declared as plain DDL.
        differences = [(change, what.name) for change, what in compare_metadata(context, metadata)]
        partial = ("other_versions_by_window", "predictions_by_window")
        assert sorted(differences) == [("remove_index", name) for name in partial]
        head = ScriptDirectory.from_config(configuration(connection)).get_current_head()
        assert context.get_current_revision() == head == REVISION


DIES_BEFORE_COMMIT = """
import os, signal, sys
from calwatch import migrations
from calwatch.config.values import Secret
from calwatch.store import Store
upgrade = migrations.upgrade
migrations.upgrade = lambda connection: (upgrade(connection), os.kill(os.getpid(), signal.SIGKILL))
Store(Secret(sys.argv[1]))
"""


def test_a_kill_during_the_migration_leaves_the_old_store_whole(store_url):
    old = create_engine(store_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with old.begin() as connection:
        schema_0001.create(connection)
        connection.execute(text("INSERT INTO predictions (model, id, score) VALUES (1, 'a', 0.5)"))
    killed = subprocess.run([sys.executable, "-c", DIES_BEFORE_COMMIT, store_url], check=False)
    assert killed.returncode == -signal.SIGKILL
    with old.connect() as connection:
        assert connection.scalar(text("SELECT version_num FROM calwatch_schema")) == "0001"
        assert "place" not in [c["name"] for c in inspect(connection).get_columns("predictions")]
    with Store(Secret(store_url)) as store, store.read() as connection:
        rows = connection.execute(text("SELECT id, score, place FROM predictions")).all()
    assert rows == [("a", 0.5, None)]


def test_a_store_from_a_newer_release_is_refused_untouched(store_url, tmp_path):
    with Store(Secret(store_url)) as store, store.write() as connection:
        connection.execute(text("UPDATE calwatch_schema SET version_num = '9999'"))
    before = [path.read_bytes() for path in tmp_path.glob("*.db")]
    with pytest.raises(StoreError, match="9999, from a newer calwatch"):
        Store(Secret(store_url))
    assert [path.read_bytes() for path in tmp_path.glob("*.db")] == before


def test_a_failed_transaction_leaves_nothing(store_url):
    def fail(store):
        with store.write("m") as connection:
            models.create(connection, "m", {})
            raise ZeroDivisionError

    with Store(Secret(store_url)) as store:
        with pytest.raises(ZeroDivisionError):
            fail(store)
        with store.read() as connection:
            assert models.every(connection) == {}


def test_writers_of_one_model_take_turns_and_readers_do_not_wait(store_url):
    def count(store):
        for _ in range(20):
            with store.write("m") as connection:
                models.update(connection, "m", labels=models.find(connection, "m").labels + 1)

    with Store(Secret(store_url)) as store:
        with store.write("m") as connection:
            models.create(connection, "m", {})
            with store.read() as other:
                assert models.every(other) == {}
        threads = [threading.Thread(target=count, args=[store]) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with store.read() as connection:
            assert models.find(connection, "m").labels == 60


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "x.db").write_text("id,score\n" * 100)
    with pytest.raises(StoreError, match=r"x\.db failed: file is not a database"):
        Store(Secret(f"sqlite:///{tmp_path}/x.db"))


def test_a_server_s_refusal_does_not_show_the_password(postgres):
    url = postgres.replace("postgres@", "postgres:hunter2@") + "_absent"
    with pytest.raises(StoreError, match="does not exist") as raised:
        Store(Secret(url))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["calwatch.db", "mysql://u:hunter2@db/x", "sqlite://"])
def test_an_unusable_url_is_refused(url):
    with pytest.raises(ConfigError, match="store: ") as raised:
        Store(Secret(url))
    assert "hunter2" not in str(raised.value)
