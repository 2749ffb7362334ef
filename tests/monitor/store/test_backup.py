import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import MetaData

from calwatch.store import backup, marks
from tests.sites import Site, portfolio

PREDICTIONS, LABELS = portfolio(days=30, per_day=100, shift=1.5, shift_from=8)


def contents(site):
    """By reflection, so that a table which the backup does not know of is missed."""
    with site.read() as connection:
        tables = MetaData()
        tables.reflect(connection)
        return {
            name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for name, table in tables.tables.items()
        }


@pytest.fixture
def small(site):
    site.configure().feed(PREDICTIONS[:50], LABELS[:50]).cycle(2)
    return site


@pytest.mark.parametrize("way", ["sqlite to sqlite", "sqlite to postgres", "postgres to sqlite"])
def test_a_restored_store_carries_on_as_the_original(tmp_path, cli, request, way):
    urls = [
        request.getfixturevalue("postgres") if kind == "postgres" else f"sqlite:///{i}.db"
        for i, kind in enumerate(way.split(" to "))
    ]
    first, second = (Site(tmp_path, url) for url in urls)
    settings = {"segments": ["channel"], "certificates": "inbox/c*"}
    first.configure(**settings).feed(PREDICTIONS[:1200], LABELS[:1200])
    first.drop("c.json", json.dumps([{"id": "c", "logit": -3, "hi": 0.1}]))
    first.drop("l2.csv", "id,label\np1,1\np2,0\np3,?\n")
    first.cycle(12)
    cli("backup", "out/backup.db")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["backup.db"]
    before = contents(first)
    expected = first.feed(PREDICTIONS[1200:], LABELS[1200:], tag="more").cycle(31)

    second.configure(**settings)
    assert cli("restore", "out/backup.db", "--json")["tables"]["predictions"] == 1200
    assert contents(second) == before
    assert second.cycle(31) == expected != []


def test_the_backup_knows_every_table(small):
    code = "from calwatch.store.backup import metadata; print(*metadata.tables)"
    known = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {*known, "calwatch_schema"} == set(contents(small))


def test_a_backup_is_of_one_moment(any_site, cli, monkeypatch):
    any_site.configure().feed(PREDICTIONS[:50], LABELS[:50]).cycle(2)
    before, write = contents(any_site), backup._write

    def overtaken(source, draft):
        any_site.feed(PREDICTIONS[50:90], LABELS[50:90], tag="more").cycle(3)
        write(source, draft)

    monkeypatch.setattr(backup, "_write", overtaken)
    cli("backup", "backup.db")
    other = Site(any_site.folder, "sqlite:///other.db").configure()
    cli("restore", "backup.db")
    assert contents(other) == before


def test_a_store_that_holds_anything_is_not_restored_into(small, store_url, cli):
    cli("backup", "backup.db")
    target = Site(small.folder, store_url).configure()
    with target.store() as store, store.write() as connection:
        marks.put(connection, "other", {"file": 1})
    before = contents(target)
    assert "not empty" in cli("restore", "backup.db", code=2).stderr
    assert contents(target) == before


def test_a_backup_overwrites_neither_the_store_nor_a_good_backup_with_nothing(small, cli):
    assert "is an input" in cli("backup", "calwatch.db", code=2).stderr
    cli("backup", "backup.db")
    good = (small.folder / "backup.db").read_bytes()
    Site(small.folder, "sqlite:///mistyped.db").configure()
    assert "is empty" in cli("backup", "backup.db", code=2).stderr
    assert (small.folder / "backup.db").read_bytes() == good


@pytest.mark.parametrize(
    ("harm", "message"), [("cut", "damaged"), ("text", "not a backup"), ("newer", "newer calwatch")]
)
def test_a_bad_backup_is_refused(small, cli, harm, message):
    cli("backup", "backup.db")
    path = small.folder / "backup.db"
    if harm == "newer":
        with closing(sqlite3.connect(path)) as file, file:
            file.execute("UPDATE calwatch_schema SET version_num = '9999'")
    else:
        path.write_bytes(path.read_bytes()[:-5000] if harm == "cut" else b"id,score\n")
    target = Site(small.folder, "sqlite:///new.db").configure()
    error = cli("restore", "backup.db", code=2).stderr
    assert message in error
    assert "backup.db" in error
    assert contents(target)["models"] == []


def test_a_backup_and_a_store_restored_from_it_are_their_owners_alone(any_site, cli, tmp_path):
    any_site.configure().feed(PREDICTIONS[:50], LABELS[:50]).cycle(2)
    (tmp_path / "older.db").touch(0o644)
    cli("backup", "new.db")
    cli("backup", "older.db")
    with Site(tmp_path, "sqlite:///restored.db").configure().store() as store:
        backup.restore(store, tmp_path / "new.db")
        names = ("new.db", "older.db", "restored.db", "restored.db-wal")
        assert {(tmp_path / name).stat().st_mode & 0o777 for name in names} == {0o600}
