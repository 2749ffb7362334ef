import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calwatch.analysis.replaying import replay_config
from calwatch.calibrators import Calibrator, to_sql
from calwatch.config import Database, parse
from calwatch.core.times import instant
from calwatch.cycle import run_cycle
from calwatch.errors import ConfigError
from calwatch.ingest.sources.database import connect
from calwatch.store import contributions, models, registry
from calwatch.store.schema import metadata
from tests.sites import START, Site, day, portfolio

SEGMENTS = ["channel", "country"]


def at(number):
    return START + pd.Timedelta(days=number)


@pytest.fixture
def local(tmp_path):
    (tmp_path / "local").mkdir()
    return Site(tmp_path / "local", "sqlite:///local.db")


def untidy(days=40):
    """A drifting portfolio with repeats, bad rows, and late, corrected and unmatched labels."""
    predictions, labels = portfolio(days=days, per_day=250, shift=1.0, shift_from=15)
    predictions["observable"] = np.arange(len(predictions)) % 50 > 0
    predictions.loc[::97, "country"] = None
    predictions.loc[[10, 11, 9000], "score"] = [1.5, np.nan, -1]
    labels.loc[labels.index % 31 == 0, "timestamp"] += pd.Timedelta("9D")
    labels.loc[12, "label"] = 7
    flipped = labels[100::41].assign(label=lambda t: 1 - t.label)
    flipped["timestamp"] += pd.Timedelta("4D")
    rival = predictions[200:201].assign(score=0.9, timestamp=at(30))
    stray = labels[:5].assign(id=lambda t: "no" + t.id)
    return (
        pd.concat([predictions, predictions[300::23], rival], ignore_index=True),
        pd.concat([labels, labels[300::19], flipped, stray], ignore_index=True),
    )


def decisions(events):
    """Everything but the wording, and the name of the source, for rows set aside."""
    return [
        (e.time, e.details["table"], e.details["rows"]) if e.cause == "rows_set_aside" else e
        for e in events
    ]


def outcome(site):
    with site.read() as connection:
        a = models.find(connection, "m")
        counts = a.predictions, a.labels, a.unmatched, a.set_aside, a.labels_to
        return counts, registry.entries(connection, "m"), site.rollups()


def stored_data(site):
    """The whole store, but for where a failed cycle is noted."""
    tables = (t for t in metadata.sorted_tables if t.name not in ("events", "incidents", "models"))
    with site.read() as connection:
        return {t.name: connection.execute(t.select()).all() for t in tables}


def failure(site, now):
    with site.store() as store:
        return run_cycle(store, site.config, instant(day(now))).failures["m"]


@pytest.fixture
def rolled_up(monkeypatch):
    """The slots that are rolled up, as days."""
    days, put = [], contributions.put

    def note(connection, model, share):
        days.append(share.slot - instant(day(0)) // 86_400_000_000)
        put(connection, model, share)

    monkeypatch.setattr(contributions, "put", note)
    return days


def test_cycles_decide_as_local_ingestion_does(warehouse, site, local):
    predictions, labels = untidy()
    site.configure(warehouse=True, segments=SEGMENTS, **warehouse.sources)
    local.configure(segments=SEGMENTS)
    kinds, start = set(), 0
    for end in (14, 27, 45):
        batch = [
            t[(t.timestamp >= at(start)) & (t.timestamp < at(end))] for t in (predictions, labels)
        ]
        if end == 45:
            in_place = labels[1000:1001].assign(label=lambda t: 1 - t.label)
            warehouse.execute("UPDATE labels SET label = 1 - label WHERE id = 'p1000'")
            local.drop("l_in_place.parquet", in_place)
        warehouse.feed(*batch)
        local.feed(*batch, tag=end)
        there, here = site.cycle(end), local.cycle(end)
        assert decisions(there) == decisions(here)
        assert outcome(site) == outcome(local)
        kinds, start = kinds | {event.kind for event in there}, end
    assert {"drift", "promoted", "data_quality"} <= kinds
    assert stored_data(site)["predictions"] == []


def test_segment_values_are_spelt_as_in_a_file(warehouse, site, local):
    predictions, labels = portfolio(days=3, per_day=40)
    columns = {
        "new": [True, False, True, True],
        "tier": [2.0, 20.0, 2.5, np.nan],
        "word": ["True", "2.0", "v1.0", "FALSE"],
    }
    predictions = predictions.assign(**{name: values * 30 for name, values in columns.items()})
    warehouse.feed(predictions, labels)
    site.configure(warehouse=True, segments=list(columns), **warehouse.sources).cycle(5)
    local.configure(segments=list(columns)).drop("p.csv", predictions)
    local.drop("l.csv", labels)
    local.cycle(5)
    assert outcome(site) == outcome(local)


def test_exported_sql_finds_the_offsets_of_typed_columns(warehouse):
    calibrator = Calibrator(offsets={"flag": {"true": 1.0}, "tier": {"20": 0.5, "2.5": -0.5}})
    rows = """(VALUES (0.5, true, CAST(20 AS DOUBLE PRECISION)), (0.5, false, 2.5))
        t (score, flag, tier)"""
    with connect(Database.model_validate(warehouse.source("t")), "t") as connection:
        found = connection.exec_driver_sql(f"SELECT {to_sql(calibrator)} FROM {rows}").scalars()
        assert sorted(found) == pytest.approx(expit([-0.5, 1.5]))


def test_a_label_beside_a_contradicting_prediction_does_not_count(warehouse, site):
    first = portfolio(days=2, per_day=10)[0].assign(label=0)
    warehouse.insert("predictions", pd.concat([first, first.assign(timestamp=at(3), label=1)]))
    source = warehouse.source("predictions")
    (model,) = replay_config(
        site.configure(warehouse=True, predictions=source, labels=None).config
    ).models
    assert set(model.rows.outcomes.positives) == {0}


def test_a_replay_decides_as_a_local_one_does(warehouse, site, local):
    rows = untidy()
    settings = {"segments": SEGMENTS, "unlabelled": "negative"}
    there = replay_config(
        site.configure(warehouse=True, **settings, **warehouse.feed(*rows).sources).config
    )
    here = replay_config(local.configure(**settings).feed(*rows).config)
    assert there.events == here.events
    assert "promoted" in {event.kind for event in there.events}
    binned, exact = (replay.to_dict()["summary"]["m"] for replay in (there, here))
    for key in ("log_loss", "raw_log_loss"):
        assert binned.pop(key) == pytest.approx(exact.pop(key), rel=2e-3)
    assert binned == exact


def test_other_names_types_and_settings_are_read_as_in_a_file(warehouse, site, local):
    predictions, labels = portfolio(days=50, per_day=20)
    predictions = predictions.assign(
        id=np.arange(1000),
        timestamp=predictions.timestamp.dt.tz_localize(None) + pd.Timedelta("123457us"),
        score=np.log(predictions.score / (1 - predictions.score)),
        arrival=(predictions.timestamp + pd.Timedelta("3D")).dt.tz_localize(None).dt.floor("D"),
        channel=predictions.channel.replace({"web": " 100% 'web' ", "app": "e\u0301:x"}),
        version=np.where(np.arange(1000) < 700, "a", "b"),
        label=np.where(np.arange(1000) % 9 == 0, "Bad", None),
    ).rename(columns={"score": "Log Odds"})
    labels = pd.DataFrame({"id": np.arange(1000), "label": np.where(labels.label, "bad", "GOOD")})[
        ::2
    ]
    settings = {
        "columns": {"score": "log_odds"},
        "score_scale": "logit",
        "label_values": {"bad": 1, "good": 0},
        "timezone": "America/New_York",
        "maturity": {"column": "arrival", "plus": "1d"},
        "period": "1mo",
        "segments": ["channel"],
        "money": {"cost": 5},
    }
    warehouse.feed(predictions, labels)
    warehouse.execute("ALTER TABLE predictions ALTER arrival TYPE date")
    query = f"SELECT * FROM {warehouse.schema}.labels WHERE label NOT LIKE '%:x' -- all of them"
    sources = warehouse.sources | {"labels": {"url": warehouse.url, "query": query}}
    site.configure(warehouse=True, **settings, **sources).cycle(90)
    local.configure(**settings).feed(predictions, labels).cycle(90)
    assert outcome(site) == outcome(local)


def test_only_periods_that_changed_are_rolled_up_again(on_postgresql, any_site, rolled_up):
    predictions, labels = portfolio(days=30, per_day=24)
    on_postgresql.feed(predictions[predictions.timestamp < at(29)], labels[1:])
    any_site.configure(warehouse=True, **on_postgresql.sources).cycle(31)
    assert rolled_up == list(range(29))
    rolled_up.clear()
    any_site.cycle(31.1)
    assert rolled_up == []
    on_postgresql.feed(
        predictions[predictions.timestamp >= at(29)], labels[:1].assign(timestamp=at(31))
    )
    any_site.cycle(31.2)
    assert rolled_up == [0, 29]
    assert outcome(any_site)[0][:3] == (720, 720, 0)


def test_an_earlier_twin_moves_a_prediction_to_its_period(on_postgresql, site, local):
    predictions, labels = portfolio(days=5, per_day=24)
    twin = predictions[-1:].assign(timestamp=at(0.5))
    site.configure(warehouse=True, **on_postgresql.feed(predictions, labels).sources).cycle(6)
    on_postgresql.insert("predictions", twin)
    site.cycle(6)
    local.configure().feed(pd.concat([twin, predictions]), labels).cycle(6)
    assert outcome(site) == outcome(local)


def test_final_periods_are_not_read_and_may_be_dropped(on_postgresql, site, rolled_up):
    predictions, labels = portfolio(days=30, per_day=24)
    on_postgresql.feed(predictions, labels[1:-1])
    site.configure(warehouse={"final_after": "10d"}, **on_postgresql.sources).cycle(31)
    rolled_up.clear()
    on_postgresql.execute(f"DELETE FROM predictions WHERE timestamp < '{day(15.5)}'")
    on_postgresql.insert("labels", labels.iloc[[0, -1]].assign(timestamp=at(31)))
    site.cycle(60)
    assert rolled_up == [29]
    assert outcome(site)[0][:3] == (720, 720, 1)


def test_expiring_the_oldest_rows_leaves_their_roll_ups(on_postgresql, site):
    on_postgresql.feed(*portfolio(days=6, per_day=240))
    site.configure(warehouse=True, **on_postgresql.sources).cycle(8)
    before = outcome(site)
    for table in ("labels", "predictions"):
        on_postgresql.execute(f"DELETE FROM {table} WHERE timestamp < '{day(2.52)}'")
    site.cycle(8)
    assert outcome(site) == before


def test_every_spaces_the_looks_but_none_is_judged_unseen(on_postgresql, site):
    predictions, labels = portfolio(days=5, per_day=24)
    on_postgresql.feed(predictions[2:], labels)
    site.configure(warehouse={"every": "5d"}, **on_postgresql.sources).cycle(5.1)
    on_postgresql.insert("predictions", predictions[:2])
    seen = [(site.cycle(now), outcome(site)[0][0])[1] for now in (5.2, 6.1)]
    assert seen == [118, 120]


def test_new_settings_rebuild_unless_history_would_be_lost(on_postgresql, site, local, cli):
    rows = portfolio(days=6, per_day=50)
    sources = on_postgresql.feed(*rows).sources
    site.configure(**sources).cycle(8)
    site.configure(warehouse=True, segments=["channel"], **sources).cycle(8)
    local.configure(segments=["channel"]).feed(*rows).cycle(8)
    assert outcome(site) == outcome(local)

    on_postgresql.execute("DELETE FROM predictions WHERE id = 'p0'")
    before = stored_data(site)
    assert "only 299 of the 300" in failure(site.configure(warehouse=True, **sources), 8)
    assert stored_data(site) == before
    cli("rebuild", "--drop-history")
    site.cycle(8)
    assert outcome(site)[0][:3] == (299, 300, 1)


def test_labels_that_nothing_puts_in_order_are_reported(on_postgresql, site):
    predictions, labels = portfolio(days=1, per_day=10)
    labels = pd.concat([labels, labels[:1].assign(label=lambda t: 1 - t.label)])[["id", "label"]]
    site.configure(warehouse=True, **on_postgresql.feed(predictions, labels).sources)
    (event,) = site.cycle(1)
    assert "both labels" in event.summary


def test_a_column_of_the_wrong_type_is_named(on_postgresql, site):
    predictions, labels = portfolio(days=1, per_day=10)
    on_postgresql.feed(predictions.astype({"timestamp": str}), labels)
    site.configure(warehouse=True, **on_postgresql.sources)
    assert "'timestamp' is text" in failure(site, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"predictions": "p.csv"}, "needs tables"),
        ({"labels": {"url": "trino://b", "table": "l"}}, "the same `url`"),
        ({"retention": "9d"}, "drop `retention`"),
        ({"warehouse": {"final_after": "1d"}}, "longer than `maturity`"),
        ({"warehouse": {"evry": "1d"}}, "`every`"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    model = {"predictions": {"url": "trino://a", "table": "p"}, "maturity": "1d", "warehouse": True}
    with pytest.raises(ConfigError, match=message):
        parse({"models": {"m": model | settings}})


def test_a_worker_lost_in_mid_query_leaves_the_store_unchanged(trino, on_trino, site, local):
    predictions, labels = portfolio(days=10, per_day=100)
    on_trino.feed(predictions[:500], labels)
    on_trino.execute("""
        ALTER TABLE labels RENAME TO kept;
        CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql
            AS 'SELECT true FROM pg_advisory_xact_lock_shared(7)';
        CREATE VIEW labels AS SELECT * FROM kept WHERE gate()""")
    site.configure(warehouse=True, **on_trino.sources).cycle(5)
    before = stored_data(site)
    on_trino.insert("predictions", predictions[500:])

    with ThreadPoolExecutor(1) as pool, on_trino.transaction() as connection:
        failed = pool.submit(failure, site, 12)
        _stall_the_roll_up(trino, connection)
        trino.kill("worker")
        assert "cannot be read" in failed.result()
    assert stored_data(site) == before

    trino.start("worker")
    site.cycle(12)
    local.configure().feed(predictions, labels).cycle(12)
    assert site.rollups() == local.rollups()


def _stall_the_roll_up(trino, connection):
    """Let each read of the labels through the gate, until the one that the roll-up query makes."""
    connection.exec_driver_sql("SELECT pg_advisory_lock(7)")
    waiting = """SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
        WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()"""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if connection.exec_driver_sql(waiting).scalar():
            running = (q for q in trino.queries() if q["state"] not in ("FINISHED", "FAILED"))
            if any("GROUPING SETS" in query["query"] for query in running):
                return
            connection.exec_driver_sql("SELECT pg_advisory_unlock(7), pg_advisory_lock(7)")
    raise TimeoutError("the roll-up query never ran")
