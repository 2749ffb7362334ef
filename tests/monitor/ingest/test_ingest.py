import numpy as np
import pandas as pd
import pytest

from calwatch.core.times import instant
from calwatch.ingest.intake import Intake
from calwatch.ingest.rebuilding import open_model
from calwatch.ingest.saving import Receipt, save
from calwatch.rollups.layout import OTHER
from calwatch.store import models, rollups
from calwatch.store.schema import predictions as predictions_table
from calwatch.store.schema import set_aside
from calwatch.tables import workspace
from tests.sites import Site, day, portfolio


def send(site, predictions=None, labels=None):
    model = site.config.model("m")
    with site.store() as store, workspace() as db:
        intake = Intake(db, model)
        for table, rows in (("predictions", predictions), ("labels", labels)):
            if rows is not None:
                intake.add(table, rows, table)
        with store.write("m") as connection:
            return save(connection, intake, open_model(connection, model), 0)


def rows(site):
    with site.read() as connection:
        return connection.execute(predictions_table.select().order_by("id")).all()


def record(site):
    with site.read() as connection:
        return models.find(connection, "m")


def outcomes(site, due_day, as_of_day):
    model = site.config.model("m")
    due, as_of = (model.period.containing(instant(day(d))) for d in (due_day, as_of_day))
    with site.read() as connection:
        sums = rollups.history(connection, model).evidence("", due, as_of)
    return sums.rows.sum(), sums.positives.sum()


def one(score=0.2, **columns):
    return pd.DataFrame({"id": ["007"], "timestamp": [day(0.5)], "score": [score], **columns})


def label(value, at=None):
    return pd.DataFrame(
        {"id": ["007"], "label": [value]} | ({"timestamp": [day(at)]} if at else {})
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_any_order_of_batches_and_repeats_gives_the_same_store(any_site, tmp_path, seed):
    predictions, labels = portfolio(days=6, per_day=60, seed=seed)
    flipped = labels.sample(80, random_state=seed)
    flipped = flipped.assign(
        label=1 - flipped.label, timestamp=flipped.timestamp + pd.Timedelta("2D")
    )
    back = labels.loc[flipped.index[:30]].assign(timestamp=day(20))
    labels = pd.concat([labels[:-20], flipped, back.astype({"timestamp": labels.timestamp.dtype})])
    settings = {"segments": ["channel", "country"]}
    (tmp_path / "whole").mkdir()
    whole = Site(tmp_path / "whole", "sqlite:///whole.db").configure(**settings)
    send(whole, predictions, labels)

    any_site.configure(**settings)
    random = np.random.default_rng(seed)
    for _ in range(4):
        send(any_site, *(t.sample(frac=0.4, random_state=random) for t in (predictions, labels)))
    send(any_site, predictions, labels)

    assert rows(any_site) == rows(whole)
    assert any_site.rollups() == whole.rollups()
    counts = [(a.predictions, a.labels, a.unmatched) for a in (record(any_site), record(whole))]
    assert counts == [(360, labels.id.nunique(), 0)] * 2


def test_slices_and_a_rebuild_in_slices_give_the_same_store(any_site, tmp_path, monkeypatch):
    predictions, labels = portfolio(days=6, per_day=100)
    corrected = labels[::7].assign(label=1, timestamp=pd.Timestamp(day(9)))
    (tmp_path / "whole").mkdir()
    whole = Site(tmp_path / "whole", "sqlite:///whole.db").configure(segments=["channel"])
    send(whole, predictions, pd.concat([labels, corrected]))

    for name in ("slices.SLICE_ROWS", "rebuilding.SLICE_ROWS", "delta._ROWS_PER_SPAN"):
        monkeypatch.setattr(f"calwatch.ingest.{name}", 250)
    monkeypatch.setattr("calwatch.store.bulk.BATCH", 100)
    any_site.configure(segments=["channel"], period="7d")
    assert send(any_site, predictions[:400], labels) == Receipt(400, 600, 0, 0)
    changed = (labels[::7].label == 0).sum()
    assert send(any_site, predictions, corrected) == Receipt(200, 0, changed, 0)
    assert rows(any_site) == rows(whole)
    send(any_site.configure(segments=["channel"]))
    assert any_site.rollups() == whole.rollups()
    send(any_site, labels=labels.assign(label=0, timestamp=pd.Timestamp(day(11))))
    send(whole, labels=labels.assign(label=0, timestamp=pd.Timestamp(day(11))))
    assert any_site.rollups() == whole.rollups()
    assert (record(any_site).predictions, record(any_site).unmatched) == (600, 0)


def test_roll_ups_equal_a_pandas_group_by(site):
    predictions, labels = portfolio(days=5, per_day=300)
    send(site.configure(segments=["country"]), predictions, labels)
    joined = predictions.merge(labels[["id", "label"]])
    joined["z"] = np.log(joined.score / (1 - joined.score))
    second = joined[(joined.timestamp >= day(1)) & (joined.timestamp < day(2))]
    expected = second.groupby(["country", np.floor(second.z * 16)]).agg(
        rows=("z", "size"), positives=("label", "sum"), mean=("z", "mean")
    )
    model = site.config.model("m")
    due = model.period.containing(instant(day(2)))
    with site.read() as connection:
        sums = rollups.history(connection, model).evidence("", due, due)
    assert sums.columns["country"].values == ("DE", "FR", "NA", "US")
    assert sums.rows.tolist() == expected.rows.tolist()
    assert sums.positives.tolist() == expected.positives.tolist()
    assert sums.logit == pytest.approx(expected["mean"].to_numpy(), abs=1e-6)


def test_a_row_sent_again_changes_nothing(any_site):
    assert send(any_site.configure(), one(), label(1, 0.7)) == Receipt(1, 1, 0, 0)
    before = rows(any_site), any_site.rollups()
    assert send(any_site, pd.concat([one(), one()]), label(1, 0.7)) == Receipt(0, 0, 0, 0)
    assert (rows(any_site), any_site.rollups()) == before


def test_a_label_waits_for_its_prediction(any_site):
    send(any_site.configure(), labels=label(1, 0.7))
    assert (record(any_site).unmatched, any_site.rollups()) == (1, [])
    send(any_site, one())
    assert (record(any_site).unmatched, outcomes(any_site, 1, 1)) == (0, (1, 1))


def test_a_correction_counts_from_its_own_time(any_site):
    send(any_site.configure(), one(), label(1, 0.7))
    assert send(any_site, labels=label(0, 5.5)).corrections == 1
    send(any_site, labels=label(1, 0.7))
    assert [outcomes(any_site, 1, d) for d in (1, 4, 5)] == [(1, 1), (1, 1), (1, 0)]


@pytest.mark.parametrize("first_at", [None, 0.7])
def test_a_correction_without_a_time_replaces_the_label(site, first_at):
    send(site.configure(), one(), label(1, first_at))
    send(site, labels=label(0))
    assert outcomes(site, 1, 1) == (1, 0)


@pytest.mark.parametrize("labels", [None, "inbox/l*"])
@pytest.mark.parametrize("together", [False, True])
def test_a_label_beside_a_contradicting_prediction_is_set_aside_with_it(site, labels, together):
    batches = [one(), one(0.9, label=[1])]
    for batch in [pd.concat(batches)] if together else batches:
        send(site.configure(labels=labels), batch)
    assert outcomes(site, 1, 1) == (0, 0)
    with site.read() as connection:
        assert '"label":"true"' in connection.execute(set_aside.select()).one().content
    send(site, one(label=[0]))
    assert outcomes(site, 1, 1) == (1, 0)


def test_a_label_beside_its_prediction_does_not_undo_a_correction(site):
    send(site.configure(), one(label=[1]))
    assert outcomes(site, 1, 1) == (1, 1)
    send(site, labels=label(0))
    send(site, one(label=[1]))
    assert outcomes(site, 1, 1) == (1, 0)


@pytest.mark.parametrize(("unlabelled", "early"), [("unknown", (0, 0)), ("negative", (1, 0))])
def test_a_late_label_is_unseen_before_its_time(site, unlabelled, early):
    send(site.configure(unlabelled=unlabelled), one(), label(1, 3.5))
    assert [outcomes(site, 1, 2), outcomes(site, 1, 3)] == [early, (1, 1)]


def test_a_second_prediction_under_one_id_is_set_aside_once(any_site):
    send(any_site.configure(), one(0.2))
    assert [send(any_site, one(0.9)).set_aside for _ in range(2)] == [1, 0]
    assert [row.score for row in rows(any_site)] == [0.2]
    with any_site.read() as connection:
        (kept,) = connection.execute(set_aside.select())
    assert "another timestamp or score" in kept.reason
    assert '"0.9"' in kept.content


@pytest.mark.parametrize(
    ("settings", "columns"),
    [({}, {"observable": [False]}), ({"exclude": [{"from": day(0), "to": day(1)}]}, {})],
)
def test_blocked_and_excluded_rows_are_no_evidence(site, settings, columns):
    send(site.configure(unlabelled="negative", **settings), one(**columns))
    assert (record(site).predictions, outcomes(site, 1, 1)) == (1, (0, 0))


def test_maturity_can_count_from_a_column(site):
    site.configure(maturity={"column": "arrival", "plus": "2d"})
    send(site, one(arrival=[day(7)]), label(1, 0.7))
    assert [outcomes(site, d, 20) for d in (2, 9)] == [(0, 0), (1, 1)]


def test_an_id_used_as_a_segment_cannot_flood_the_roll_ups(site):
    predictions, labels = portfolio(days=1, per_day=2000)
    predictions["customer"] = predictions.id
    site.configure(segments=["customer"])
    send(site, predictions[:1000], labels)
    send(site, predictions[1000:])
    model = site.config.model("m")
    due = model.period.containing(instant(day(1)))
    with site.read() as connection:
        sums = rollups.history(connection, model).evidence("", due, due)
    assert len(sums.columns["customer"].values) == 301
    assert OTHER in sums.columns["customer"].values
    assert sums.rows.sum() == 2000


def test_awkward_text_survives_the_store(any_site):
    name, values = "it's a/b~$", ["'; DROP TABLE x; --", 'a"b,\\c', "100%s", "日本", "\\."]
    predictions = pd.DataFrame({"id": values, "timestamp": day(0.5), "score": 0.1, name: values})
    send(any_site.configure(segments=[name]), predictions)
    send(any_site, labels=pd.DataFrame({"id": values, "label": 1}))
    model = any_site.config.model("m")
    due = model.period.containing(instant(day(1)))
    with any_site.read() as connection:
        sums = rollups.history(connection, model).evidence("", due, due)
    assert sums.columns[name].values == tuple(sorted(values))
    assert sums.positives.tolist() == [1] * 5
