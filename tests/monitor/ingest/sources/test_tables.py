import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from calwatch.analysis.replaying import replay_config
from calwatch.core.times import instant
from calwatch.cycle import run_cycle
from calwatch.ingest.intake import Intake
from calwatch.ingest.sources import ranges
from calwatch.store import models
from tests.sites import START, Site, day, portfolio
from tests.upstream import Upstream


@pytest.fixture(params=["sqlite", "postgres"])
def upstream(request, tmp_path):
    if request.param == "postgres":
        return Upstream(request.getfixturevalue("postgres"))
    return Upstream(f"sqlite:///{tmp_path}/up stream.db")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return Site(tmp_path / "files", "sqlite:///files.db")


@pytest.fixture
def taken(monkeypatch):
    """The number of rows in each batch that is taken."""
    counts, take = [], Intake.take

    def note(self, table, name):
        counts.append(self.db.execute("SELECT count(*) FROM staged").fetchone()[0])
        take(self, table, name)

    monkeypatch.setattr(Intake, "take", note)
    return counts


def record(site):
    with site.read() as connection:
        return models.find(connection, "m")


def cycle(site, now):
    with site.store() as store:
        return run_cycle(store, site.config, instant(day(now)))


def test_tables_give_what_files_do(upstream, site, files):
    rows = portfolio(days=25, per_day=200, shift=1.5, shift_from=10)
    site.configure(segments=["country"], **upstream.feed(*rows).sources)
    files.configure(segments=["country"]).feed(*rows)
    assert site.cycle(27) == files.cycle(27) != []
    assert site.rollups() == files.rollups()
    assert replay_config(site.config).events == replay_config(files.config).events


def test_late_and_corrected_rows_are_found_and_little_else_is_read(upstream, site, files, taken):
    predictions, labels = portfolio(days=20, per_day=48)
    site.configure(**upstream.feed(predictions[1:], labels).sources).cycle(400)
    site.cycle(400)
    upstream.insert("predictions", predictions[:1])
    upstream.execute("UPDATE labels SET label = 1 - label WHERE id = 'p500'")
    site.cycle(400)
    assert taken[:2] == [959, 960]
    assert [count < 10 for count in taken[2:]] == [True, True]
    labels.loc[500, "label"] ^= 1
    files.configure().feed(predictions, labels).cycle(400)
    assert site.rollups() == files.rollups()


def test_a_transaction_that_commits_after_later_ones(postgres, site):
    predictions, _ = portfolio(days=3, per_day=24)
    upstream = Upstream(postgres)
    upstream.insert("predictions", predictions[:0])
    site.configure(predictions=upstream.source("predictions"), labels=None)
    with upstream.transaction() as slow:
        predictions[:1].to_sql("predictions", slow, if_exists="append", index=False)
        upstream.insert("predictions", predictions[1:])
        site.cycle(3)
        assert record(site).predictions == 71
    site.cycle(3)
    assert record(site).predictions == 72


@pytest.mark.parametrize("ids", [str, int])
def test_labels_with_no_timestamp_that_swap_values(upstream, site, files, taken, ids):
    predictions = portfolio(days=1, per_day=3000)[0].assign(id=list(map(ids, range(3000))))
    labels = pd.DataFrame({"id": predictions.id, "label": predictions.index % 2})
    site.configure(**upstream.feed(predictions, labels).sources).cycle(1)
    upstream.execute("UPDATE labels SET label = 1 - label WHERE id IN ('10', '11')")
    site.cycle(1)
    assert 2 <= taken[2] <= 1024
    labels.loc[[10, 11], "label"] = [1, 0]
    files.configure().feed(predictions, labels).cycle(1)
    assert site.rollups() == files.rollups()


def test_a_large_table_has_its_old_rows_checked_hourly(upstream, site, monkeypatch):
    monkeypatch.setattr(ranges, "_SMALL", 10)
    predictions, labels = portfolio(days=9, per_day=24)
    site.configure(**upstream.feed(predictions[1:-1], labels).sources).cycle(9)
    upstream.insert("predictions", predictions.iloc[[0, -1]])
    seen = [(site.cycle(now), record(site).predictions)[1] for now in (9.01, 9.02, 9.05)]
    assert seen == [215, 215, 216]


def test_a_query_with_epoch_times_and_a_label_filled_in_later(upstream, site):
    rows = pd.DataFrame(
        {"Key": ["007", "7"], "at": int(START.timestamp()), "p": 0.5, "y": [1, None]}
    )
    upstream.insert("Scores", rows)
    query = (
        """SELECT "Key" AS id, at AS timestamp, p, y AS label, 'a :b 5%' AS note FROM "Scores";"""
    )
    source = {"url": upstream.url, "query": query}
    site.configure(predictions=source, labels=None, columns={"score": "p"}, segments=["note"])
    site.cycle(1)
    upstream.execute('UPDATE "Scores" SET y = 0 WHERE y IS NULL')
    site.cycle(1)
    found = record(site)
    assert (found.predictions, found.labels, found.vocabulary) == (2, 2, {"s0": ["a :b 5%"]})


def test_a_lone_bad_row_is_set_aside_once(upstream, site):
    predictions, labels = portfolio(days=1, per_day=24)
    site.configure(**upstream.feed(predictions, labels).sources).cycle(1)
    upstream.execute("INSERT INTO predictions (id, score) VALUES ('x', 0.5)")
    (event,) = site.cycle(1)
    assert (event.cause, event.details["source"]) == ("rows_set_aside", "predictions")
    assert site.cycle(1) == []


def test_nothing_is_judged_while_a_table_cannot_be_read(upstream, site, files):
    predictions, labels = portfolio(days=20, per_day=100)
    other = {"predictions": "inbox/p*", "maturity": "1d"}
    site.configure({"models": {"other": other}}, unlabelled="negative", **upstream.sources)
    upstream.insert("predictions", predictions)
    failed = cycle(site, 22)
    assert list(failed.failures) == ["m"]
    assert "models.m.labels" in failed.failures["m"]
    assert record(site) is None
    upstream.insert("labels", labels)
    files.configure(unlabelled="negative").feed(predictions, labels)
    *judged, recovered = (e for e in site.cycle(22) if e.model == "m")
    assert judged == files.cycle(22)
    assert (recovered.kind, recovered.incident) == ("resolved", "cycle_failed")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter2secret@/db?host={folder}",
        "postgresql://u@/db?host={folder}&password=hunter2secret",
        "postgresql://u:x@hunter2secret@/db",
        "nosuchdriver://u:hunter2secret@/db",
        "u:hunter2secret",
        "sqlite:///absent.db",
    ],
)
def test_an_unreachable_source_fails_its_model_and_shows_no_secret(site, caplog, url):
    site.configure(predictions={"url": url.format(folder=site.folder), "table": "p"})
    message = cycle(site, 1).failures["m"]
    assert message.startswith("models.m.predictions")
    assert "hunter2" not in message + caplog.text
    assert not (site.folder / "absent.db").exists()


def test_a_missing_column_is_named(upstream, site):
    site.configure(segments=["region"], **upstream.feed(*portfolio(days=1, per_day=5)).sources)
    assert "predictions: there is no column 'region'" in cycle(site, 1).failures["m"]


def test_a_commit_that_is_still_in_sqlites_log_is_seen(site):
    site.configure(predictions={"url": "sqlite:///up.db", "table": "p"}, labels=None)
    with closing(sqlite3.connect(site.folder / "up.db", isolation_level=None)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE p (id, timestamp, score)")
        for count in (1, 2):
            writer.execute("INSERT INTO p VALUES (?, ?, 0.5)", (count, day(0)))
            site.cycle(1)
            assert record(site).predictions == count


def test_a_query_cannot_write(postgres, site):
    upstream = Upstream(postgres).feed(*portfolio(days=1, per_day=5))
    upstream.execute("CREATE SEQUENCE s")
    query = "SELECT nextval('s') AS id, timestamp, score FROM predictions"
    site.configure(predictions={"url": postgres, "query": query})
    assert "read-only" in cycle(site, 1).failures["m"]
