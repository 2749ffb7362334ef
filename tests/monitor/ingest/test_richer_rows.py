"""Weights, counts, subjects and shadow models, from arrival to roll-up."""

import numpy as np
import pandas as pd
import pytest

from calwatch.analysis.replaying import replay
from calwatch.core.times import DAY, instant
from calwatch.errors import InputError
from calwatch.ingest.pairs import stored_pairs
from calwatch.ingest.saving import Receipt
from calwatch.rollups.layout import longest_wait
from calwatch.store import backup, rollups, set_aside
from calwatch.store.schema import other_versions
from tests.logs import SETTINGS, assert_sums, count_table, rich_log
from tests.monitor.ingest.test_ingest import label, one, outcomes, record, rows, send
from tests.sites import Site, day, portfolio


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return Site(tmp_path / "other", "sqlite:///other.db")


def stored(site):
    with site.read() as connection:
        others = connection.execute(other_versions.select().order_by("id", "place")).all()
    counts = record(site)
    return rows(site), others, site.rollups(), counts.predictions, counts.labels, counts.unmatched


def reasons(site):
    with site.read() as connection:
        return [row.reason for row in set_aside.search(connection, "m", None, None, None)]


@pytest.mark.parametrize("seed", [0, 1])
def test_any_delivery_ends_in_the_sums_of_a_plain_loop(any_site, other, seed):
    predictions, labels = rich_log(seed)
    send(other.configure(**SETTINGS), predictions, labels)
    assert_sums(other, predictions, labels)

    random = np.random.default_rng(seed)
    any_site.configure(**SETTINGS)
    # Some come first with no version or no subject, and are filled in.
    send(any_site, predictions[:300:9].drop(columns="version"))
    send(any_site, predictions[::7].drop(columns="subject"))
    for _ in range(3):
        send(any_site, *(t.sample(frac=0.4, random_state=random) for t in (predictions, labels)))
    send(any_site, pd.concat([predictions, predictions[::5].assign(version="")]))
    send(any_site, labels=labels)
    assert reasons(any_site) == []
    assert stored(any_site) == stored(other)


def test_slices_a_draft_a_rebuild_and_a_backup_keep_every_row(any_site, other, monkeypatch):
    predictions, labels = rich_log(2)
    send(other.configure(**SETTINGS), predictions, labels)
    for name in ("slices.SLICE_ROWS", "rebuilding.SLICE_ROWS", "first_rows.MANY_ROWS"):
        monkeypatch.setattr(f"calwatch.ingest.{name}", 300)
    monkeypatch.setattr("calwatch.store.bulk.BATCH", 71)
    any_site.configure(**SETTINGS | {"maturity": "5d"}).feed(predictions, labels).cycle(0)
    send(any_site.configure(**SETTINGS))
    assert stored(any_site) == stored(other)

    with any_site.store() as store:
        backup.back_up(store, other.folder / "backup")
    restored = Site(other.folder, "sqlite:///restored.db").configure(**SETTINGS)
    with restored.store() as store:
        backup.restore(store, other.folder / "backup")
    assert stored(restored) == stored(any_site)


def test_counts_with_no_ids_give_the_roll_ups_and_events_of_their_rows(site, other):
    lines, single = count_table()
    site.configure(labels=None).drop("p1.csv", lines[:120])
    site.drop("p2.csv", lines[120:])
    other.configure(labels=None).drop("p.csv", single)
    events = site.cycle(32)
    assert "drift" in [event.kind for event in events]
    assert events == other.cycle(32)
    assert stored(site)[2:] == stored(other)[2:]
    by_line, by_row = (replay(t, maturity="1d").models[0].totals for t in (lines, single))
    assert vars(by_line) == pytest.approx(vars(by_row))


@pytest.mark.parametrize("change", [{"segments": ["site"]}, {"timezone": "Asia/Tokyo"}])
def test_counts_with_no_ids_that_are_read_again_count_once(site, change):
    lines = count_table(5)[0].assign(site="a", timestamp=lambda t: t.timestamp.dt.tz_localize(None))
    site.configure(labels=None).drop("p.csv", lines)
    site.cycle(1)
    site.configure(labels=None, **change).cycle(1)
    assert record(site).predictions == lines.trials.sum()


def counts(*lines):
    """A file of (day, score, trials, positives)."""
    rows = (f"{day(at)},{score},{trials},{positives}\n" for at, score, trials, positives in lines)
    return "timestamp,score,trials,positives\n" + "".join(rows)


@pytest.mark.parametrize("ending", [None, -1], ids=["whole", "no final newline"])
def test_a_growing_export_replaces_its_lines_of_the_times_that_it_has(any_site, other, ending):
    yesterday, today = [(0.5, 0.2, 50, 9)], [(1.5, 0.1, 90, 8), (1.5, 0.31, 20, 7)]
    for lines in (
        [*yesterday, (1.5, 0.1, 10, 1), (1.5, 0.3, 5, 2), (1.5, 0.3, 5, 2)],
        [(1.5, 0.31, 8, 2), (1.5, 0.1, 40, 1)],
        [(1.5, 0.31, 8, 2), (1.5, 0.1, 41, 3)],
        today,
    ):
        any_site.configure(labels=None).drop("p.csv", counts(*lines)[:ending])
        any_site.cycle(1)
    other.configure(labels=None).drop("p.csv", counts(*yesterday, *today))
    other.cycle(1)
    assert reasons(any_site) == []
    assert stored(any_site) == stored(other)


def test_equal_lines_add_up_across_files_and_appends_in_any_order(site, other):
    same = (0.5, 0.2, 50, 9)
    first, second = counts(same, (0.5, 0.3, 1, 0)), counts(same, (0.5, 0.4, 2, 0))
    files = [("p1.csv", first), ("p2.csv", second + counts(same).partition("\n")[2])]
    for each, deliveries in ((site, [("p2.csv", second), *files]), (other, files[::-1])):
        for name, text in deliveries:
            each.configure(labels=None).drop(name, text)
            each.cycle(1)
    assert outcomes(site, 1, 1) == (153, 27)
    assert stored(site) == stored(other)


def test_a_renamed_file_of_counts_that_is_read_again_counts_once(site, cli):
    site.configure(labels=None).drop("p1.csv", counts((0.5, 0.2, 50, 9)))
    site.cycle(1)
    (path,) = site.folder.rglob("p1.csv")
    path.rename(path.with_name("p2.csv"))
    site.cycle(1)
    cli("rebuild", "--reread")
    site.cycle(1)
    assert outcomes(site, 1, 1) == (50, 9)


def sampled_panel(by, seed=1, accounts=6000, months=30):
    """Calibrated monthly scores of default within a year, with a fifth of the negatives kept."""
    random = np.random.default_rng(seed)
    defaults = random.random((months + 12, accounts)) < 0.003
    label = np.array([defaults[t : t + 12].any(axis=0) for t in range(months)])
    whole = label if by == "row" else label.any(axis=0, keepdims=True)
    weight = np.where(whole, 1, 5 * (random.random(whole.shape) < 0.2)) + 0 * label
    month, subject = np.nonzero(weight)
    times = pd.date_range("2020-01-01", periods=months, freq="MS", tz="UTC")
    log = pd.DataFrame({"timestamp": times[month], "subject": subject, "score": 1 - 0.997**12})
    return log.assign(id=log.index, label=label[weight > 0] * 1, sample_weight=weight[weight > 0])


def test_negatives_sampled_within_subjects_stop_the_monitor_before_any_verdict(site):
    settings = {"maturity": "365d", "period": "1mo"}
    by_subject = replay(sampled_panel("subject"), **settings)
    assert "drift" not in [event.kind for event in by_subject.events]
    with pytest.raises(InputError, match="keep or drop a subject's rows together"):
        replay(sampled_panel("row"), **settings)

    site.configure(labels=None, **settings).drop("p.csv", sampled_panel("row", months=3))
    (failure,) = site.cycle(0, failing=["m"])
    assert "rows together" in failure.summary


def test_the_same_line_with_other_trials_is_set_aside_with_its_positives(site):
    send(site.configure(labels=None), one(trials=[10], positives=[2]))
    assert send(site, one(trials=[90], positives=[9])) == Receipt(0, 0, 0, 1)
    assert outcomes(site, 1, 1) == (10, 2)
    assert "other trials" in reasons(site)[0]


@pytest.mark.parametrize("order", [1, -1])
def test_more_positives_than_trials_are_set_aside_whichever_comes_first(site, order):
    too_many = label(11, 0.7).rename(columns={"label": "positives"})
    for batch in [(one(trials=[10]), None), (None, too_many)][::order]:
        send(site.configure(), *batch)
    assert (reasons(site), outcomes(site, 1, 1)) == (["it has more positives than trials"], (0, 0))
    send(site, labels=label(1, 0.8))
    assert outcomes(site, 1, 1) == (10, 10)


def test_a_subject_counts_once_in_a_maturity_and_every_month_has_some(site):
    months = pd.date_range("2020-01-01", periods=36, freq="MS", tz="UTC")
    panel = pd.merge(
        pd.DataFrame({"timestamp": months}), pd.Series(range(240), name="subject"), "cross"
    )
    send(site.configure(maturity="365d", period="1mo"), panel.assign(id=panel.index, score=0.1))
    with site.read() as connection:
        history = rollups.history(connection, site.config.model("m"))
        counted = [history.tally("scores", "", p)["rows"].sum() for p in history.periods("scores")]
    assert min(counted) >= 8
    assert sum(counted[-24:]) == pytest.approx(2 * 240, abs=5)


def test_of_many_forecasts_of_one_event_the_first_counts_in_its_horizon(site):
    forecasts = pd.DataFrame({"id": [1, 2, 3], "timestamp": [day(1), day(0), day(4)]})
    forecasts = forecasts.assign(score=0.3, subject="storm", on=[day(8), day(8), day(9)])
    send(site.configure(maturity={"column": "on"}), forecasts)
    with site.read() as connection:
        history = rollups.history(connection, site.config.model("m"))
        horizons = [history.tally("due", "", p)["horizon"].tolist() for p in history.periods("due")]
    assert horizons == [[9], [6]]
    assert longest_wait(history.layout, 8) == 8 * DAY


def test_a_cut_line_is_taken_back_from_its_id_and_its_subject(any_site, other):
    head = f"id,score,subject,timestamp,version\na,0.1,x,{day(0.2)},v1\nb,0.2,x,{day(0.2)},v\n"
    line = f"a,0.3,x,{day(0.2)},v"
    for text in (head + line, head + line + "2\n"):
        any_site.configure().drop("p.csv", text)
        any_site.cycle(0)
    other.configure().drop("p.csv", text)
    other.cycle(0)
    assert stored(any_site) == stored(other)


def test_a_version_read_from_another_column_renames_the_rows(site, other):
    predictions = rich_log(3)[0].assign(release=lambda t: "r" + t.version)
    site.configure().drop("p.csv", predictions)
    site.cycle(0)
    other.drop("p.csv", predictions)
    for each in (site, other):
        each.configure(columns={"version": "release"}).cycle(0)
    assert site.rollups() == other.rollups()


def test_retention_removes_all_versions_of_an_id_and_knows_them_again(any_site):
    predictions, labels = rich_log(4)
    predictions.loc[predictions.version == "v3", "timestamp"] += pd.Timedelta("1min")
    any_site.configure(maturity="1d", retention="3d").feed(predictions, labels).cycle(11)
    before = stored(any_site)
    assert 0 < len(before[1]) < 200
    assert {row.id for row in before[1]} <= {row.id for row in before[0]}
    assert send(any_site, predictions, labels) == Receipt(0, 0, 0, 0)
    assert stored(any_site) == before


def test_the_store_and_a_replay_pair_the_ids_that_two_versions_scored(any_site):
    predictions, labels = rich_log(5)
    send(any_site.configure(**SETTINGS), predictions, labels)
    latest = labels.sort_values("timestamp").groupby("id").positives.last().reset_index()
    both = predictions.query("version == 'v3' and sample_weight > 0").merge(latest)
    both = both.merge(predictions.query("version == 'v1'")[["id", "score"]], on="id")
    with any_site.read() as connection:
        model = any_site.config.model("m")
        from_store = list(stored_pairs(connection, model, "v3", "v1", instant(day(99))))
    replayed = replay(predictions, labels, **SETTINGS)
    expected = both.sort_values("id")[["score_x", "score_y", "trials", "positives"]]
    for (pairs,) in (from_store, replayed.models[0].pairs("v3", "v1")):
        assert np.array_equal([pairs.first, pairs.second, pairs.trials, pairs.events], expected.T)
    assert len(replayed.scored().merge(predictions, on=["id", "version"])) == len(predictions)


def test_a_file_may_hold_many_versions_but_not_one_for_each_row(site):
    predictions, _ = portfolio(days=1, per_day=600)
    assert send(site.configure(), predictions.assign(version=predictions.index // 2)).predictions
    with pytest.raises(InputError, match="600 values in 600 rows"):
        send(site, predictions.assign(version=predictions.index))


def test_unnamed_weights_stop_the_monitor_though_the_labels_come_separately(site):
    predictions, labels = portfolio(days=10)
    kept = (labels.label == 1) | (labels.index % 10 == 0)
    sampled = predictions.assign(weight=10 - 9 * labels.label)[kept]
    with pytest.raises(InputError, match="--column sample_weight=weight"):
        replay(sampled, labels, maturity="1d")
    (failure,) = site.configure().feed(sampled, labels[kept]).cycle(11, failing=["m"])
    assert 'sample_weight = "weight"' in failure.summary
    site.configure(columns={"sample_weight": "weight"}).cycle(11)
    assert record(site).predictions == len(sampled)


def test_set_aside_rows_come_back_with_their_weights_and_counts(site, cli, tmp_path):
    lines = pd.DataFrame({"id": ["a", "b"], "timestamp": day(0.5), "score": 0.2})
    lines = lines.assign(sample_weight=[1, 4], trials=[1, 10], positives=[0, 3])
    send(site.configure(labels=None), lines.assign(sample_weight=1e-320))
    send(site, lines.assign(score=0.3))
    cli("set-aside", "export", "bad.csv", "--table", "predictions")
    pd.read_csv(tmp_path / "bad.csv").assign(id=["c", "d"]).to_csv("bad.csv", index=False)
    cli("set-aside", "resend", "bad.csv")
    assert (reasons(site), outcomes(site, 1, 1)) == ([], (41, 12))
