"""However rows are delivered, the store ends as after one clean delivery."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import select

from calwatch.core.times import HOUR, instant
from calwatch.cycle import run_cycle
from calwatch.ingest import first_rows
from calwatch.ingest.intake import Intake
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.saving import save, save_rows
from calwatch.store import models
from calwatch.store.schema import predictions as predictions_table
from calwatch.tables import workspace
from tests.sites import Site, day, portfolio

NOW = 9


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean").mkdir()
    return Site(tmp_path / "clean", "sqlite:///clean.db")


def post(site, table, rows, now=NOW, name="m"):
    """Store a batch as the HTTP API does."""
    model = site.config.model(name)
    with site.store() as store, workspace() as db:
        intake = Intake(db, model)
        intake.add(table, rows, "batch")
        with store.write(name) as connection:
            save(connection, intake, open_model(connection, model), instant(day(now)))


def record(site, name="m"):
    with site.read() as connection:
        return models.find(connection, name)


def state(site):
    columns = [c for c in predictions_table.c if not c.name.endswith("reading")]
    a = record(site)
    query = select(*columns).where(predictions_table.c.model == a.number).order_by("id")
    with site.read() as connection:
        rows = connection.execute(query).all()
    return (a.predictions, a.labels, a.unmatched, a.set_aside), rows, site.rollups()


def texts(seed=0):
    """A feed as text, with every optional column under a name of the sender's own."""
    predictions, labels = portfolio(days=5, per_day=20, seed=seed)
    random = np.random.default_rng(seed)
    predictions = predictions.rename(columns={"amount": "exposure"}).assign(
        timestamp=predictions.timestamp.dt.strftime("%d/%m/%Y %H:%M:%S"),
        score=predictions.score.round(4),
        build=random.choice(["v1", "v2"], 100),
        seen=random.random(100) < 0.8,
        shown=(predictions.score / 2).round(4),
        ends=day(6),
        loan="L" + predictions.id,
    )
    stamps = labels.timestamp.dt.strftime("%d/%m/%Y %H:%M:%S")
    outcome = (1 - labels.label).astype("Int64").mask(random.random(100) < 0.3)
    return predictions, labels.assign(timestamp=stamps, loan="L" + labels.id, outcome=outcome)


def deliver(site, way, settings, predictions, labels):
    settings = {"date_order": "dmy"} | settings
    if way == "tables":
        url = f"sqlite:///{site.folder}/source.db"
        settings |= {name: {"url": url, "table": name} for name in ("predictions", "labels")}
    site.configure(**settings)
    for table, rows in (("predictions", predictions), ("labels", labels)):
        if way == "files":
            site.drop(f"{table}.csv", rows)
        elif way == "http":
            post(site, table, rows)
        else:
            with closing(sqlite3.connect(site.folder / "source.db")) as source:
                rows.to_sql(table, source, index=False, if_exists="replace")
    site.cycle(NOW)


MAPPED = {"version": "build", "observable": "seen", "amount": "exposure", "served": "shown"}
CORRECTIONS = {
    "columns mapped": ({}, {"columns": MAPPED}),
    "columns unmapped": ({"columns": MAPPED}, {}),
    "segment and maturity": ({}, {"segments": ["channel"], "maturity": {"column": "ends"}}),
    "timezone": ({}, {"timezone": "Asia/Tokyo"}),
    "date_order": ({"date_order": "mdy"}, {}),
    "score_scale": ({"score_scale": "percent"}, {}),
    "score column": ({"columns": {"score": "shown"}}, {}),
    "label_values": ({}, {"label_values": {"0": 1, "1": 0}}),
}


@pytest.mark.parametrize("way", ["files", "tables", "http"])
@pytest.mark.parametrize("correction", CORRECTIONS)
def test_corrected_settings_correct_the_stored_rows(site, clean, way, correction):
    wrong, right = CORRECTIONS[correction]
    deliver(site, way, wrong, *texts())
    before = state(site), record(site).generation
    for each in (site, clean):
        deliver(each, way, right, *texts())
    assert state(site) == state(clean) != before[0]
    assert record(site).generation > before[1]


@pytest.mark.parametrize("way", ["files", "tables"])
@pytest.mark.parametrize("columns", [{"id": "loan"}, {"label": "outcome"}])
def test_nothing_stays_of_a_column_that_was_read_by_mistake(any_site, clean, way, columns):
    deliver(any_site, way, {}, *texts())
    for each in (any_site, clean):
        deliver(each, way, {"columns": columns}, *texts())
    assert state(any_site) == state(clean)


def test_rows_that_pass_under_corrected_settings_leave_the_set_aside_list(site, clean):
    predictions, labels = texts()
    labels = labels.astype({"label": str})
    labels.loc[:2, "label"] = ["lost", "lost", "who knows"]
    deliver(site, "files", {}, predictions, labels)
    assert record(site).set_aside == 3
    for each in (site, clean):
        deliver(each, "files", {"label_values": {"lost": 1, "0": 0, "1": 1}}, predictions, labels)
    assert state(site) == state(clean)
    assert record(site).set_aside == 1


def test_a_corrected_setting_lets_no_other_prediction_take_an_id(site):
    predictions, labels = texts()
    deliver(site, "http", {}, predictions, labels)
    deliver(site, "http", {"timezone": "Asia/Tokyo"}, predictions[1:], labels)
    before = state(site)
    post(site, "predictions", predictions[:1].assign(score=0.99))
    post(site, "predictions", predictions[1:2].assign(timestamp=day(7)))
    assert state(site) == ((100, 100, 0, 2), *before[1:])


GOOD, BAD, MORE = "id,label\na,1\nb,0\n", "id,label\na,0\nb,1\n", "c,1\n"


@pytest.mark.parametrize(
    "history",
    [
        [("l", GOOD), ("l", BAD), ("l", GOOD + MORE)],
        [("l", GOOD), ("l", BAD), ("l", GOOD)],
        [("l", BAD), ("l", GOOD), ("l", BAD), ("l", GOOD)],
        [("l", GOOD), ("l", GOOD + "a,0\nb,1\n"), ("l", GOOD)],
        [("l", GOOD), ("l", GOOD + MORE), ("l", BAD), ("l", GOOD + MORE + "d,0\n")],
        [("l", GOOD), ("l", BAD), ("l_copy", GOOD), ("l", GOOD)],
        [("l1", GOOD), ("l2", BAD), ("l2", GOOD)],
        [("l1", GOOD), ("l2", BAD), ("l3", GOOD + MORE)],
        [("l", GOOD.strip()), ("l", BAD.strip()), ("l", GOOD + MORE)],
    ],
)
def test_a_good_export_undoes_a_bad_one(site, history):
    for name, text in history:
        site.configure().drop(f"{name}.csv", text)
        site.cycle(NOW)
    assert [row.label for row in state(site)[1][:2]] == [1, 0]


def test_the_files_are_read_again_on_request(site, cli):
    site.configure().drop("l.csv", GOOD)
    site.cycle(NOW)
    post(site, "labels", pd.DataFrame({"id": ["a"], "label": [0]}))
    for options, label in (((), 0), (("--reread",), 1)):
        cli("rebuild", *options)
        site.cycle(NOW)
        assert state(site)[1][0].label == label


@pytest.mark.parametrize("seed", range(6))
def test_any_delivery_ends_as_a_clean_one(site, clean, seed):
    random = np.random.default_rng(seed)
    predictions, labels = texts(seed)
    predictions = predictions.rename(columns={"seen": "observable", "exposure": "amount"})
    predictions.loc[:1, "timestamp"] = labels.loc[2:3, "timestamp"] = ["2199-01-01", "1970-01-02"]
    exported, labels = labels.loc[60:, ["id", "label"]], labels[:60]
    corrected = labels[10:25].assign(label=lambda t: 1 - t.label, timestamp=day(8))
    feeds = {"predictions": predictions, "labels": pd.concat([labels, corrected])}
    right = {"date_order": "dmy", "columns": {"version": "build"}, "timezone": "Asia/Tokyo"}
    clean.configure(**right).drop("l_export.csv", exported)
    for table, rows in feeds.items():
        clean.drop(f"{table}.csv", rows)
    clean.cycle(NOW)

    def send(table, rows):
        if random.random() < 0.5:
            return post(site, table, rows)
        site.drop(f"{table}{random.integers(10**9)}.{random.choice(['csv', 'parquet'])}", rows)
        return site.cycle(NOW) if random.random() < 0.7 else None

    site.configure(**{key: right[key] for key in right if key == "date_order" or seed % 3 == 0})
    for _ in range(6):
        table = random.choice(list(feeds))
        lacking = [name for name in ("observable", "amount") if random.random() < 0.5]
        some = feeds[table].sample(frac=0.5, random_state=random)
        send(table, some.drop(columns=lacking, errors="ignore"))
        export = exported[: random.choice([20, 40])]
        site.drop("l_export.csv", export.assign(label=0) if random.random() < 0.5 else export)
    site.configure(**right).drop("l_export.csv", exported)
    for table in random.permutation(list(feeds)):
        shuffled = feeds[table].sample(frac=1, random_state=random)
        for part in (shuffled[:50], shuffled[30:]):
            send(table, part)
    site.cycle(NOW)
    assert state(site) == state(clean)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_a_row_sent_again_fills_in_its_blanks(site, order, together):
    bare = pd.DataFrame({"id": ["a"], "timestamp": day(1), "score": 0.2, "channel": ""})
    batches = [bare, bare.assign(version="v2", observable=False, channel="web", amount=5)][::order]
    for batch in [pd.concat(batches)] if together else batches:
        post(site.configure(segments=["channel"]), "predictions", batch)
    (row,) = state(site)[1]
    assert (row.version, row.blocked, row.segments, row.amount) == ("v2", 1, '{"channel":"web"}', 5)


@pytest.mark.parametrize("stray", ["2199-01-01T00:00:00Z", day(5.5), day(4.3)])
@pytest.mark.parametrize("one_by_one", [True, False])
def test_stray_label_times_do_not_move_the_feed(site, stray, one_by_one):
    predictions, labels = portfolio(days=4, per_day=300)
    labels = labels[labels.timestamp < day(4)].sort_values("timestamp")
    post(site.configure(), "predictions", predictions)
    post(site, "labels", labels[3:-6], now=4.4)
    last = pd.concat([labels[:3].assign(timestamp=pd.Timestamp(stray)), labels[-6:]])
    for batch in [last[i : i + 1] for i in range(len(last))] if one_by_one else [last]:
        post(site, "labels", batch, now=4.4)
    assert 0 < instant(day(4)) - record(site).labels_to < HOUR


def test_labels_without_times_bring_the_feed_to_their_due_time(site):
    predictions, labels = portfolio(days=4, per_day=300)
    predictions.loc[:9, "timestamp"] = pd.Timestamp("2199-01-01", tz="UTC")
    site.configure(maturity="30d").feed(predictions, labels[["id", "label"]]).cycle(4)
    assert 0 < instant(day(34)) - record(site).labels_to < HOUR


@pytest.mark.parametrize("written_to", ["other", "m"])
def test_others_can_write_while_many_first_rows_are_rolled_up(site, clean, monkeypatch, written_to):
    predictions, labels = portfolio(days=3, per_day=50)
    predictions.loc[0, "score"] = 7
    other = {"models": {"other": {"maturity": "1d"}}}
    for each in (site, clean):
        each.configure(other, segments=["channel"]).feed(predictions, labels)
    clean.cycle(NOW)

    def save_and_post(*arguments, **options):
        save_rows(*arguments, **options)
        post(site, "labels", labels[:1], name=written_to)

    monkeypatch.setattr(first_rows, "MANY_ROWS", 100)
    monkeypatch.setattr(first_rows, "save_rows", save_and_post)
    with site.store() as store:
        assert bool(run_cycle(store, site.config, instant(day(NOW))).failures) == (
            written_to == "m"
        )
    site.cycle(NOW)
    assert record(site, written_to).labels
    assert state(site) == state(clean)
    assert record(site).labels_to == record(clean).labels_to
