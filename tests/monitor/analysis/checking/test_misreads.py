"""Ordinary exports are read rightly or refused, by `check` and by the daemon's reader alike."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import calwatch
from calwatch.core.times import DAY, Period, duration
from calwatch.engine.measures import jeffreys
from calwatch.errors import InputError
from tests.sites import portfolio


@pytest.fixture
def rows():
    predictions, labels = portfolio(days=6, per_day=100)
    return predictions.assign(label=labels.label)


def replay(rows, **options):
    return calwatch.replay(rows, maturity="1d", **options).scored()


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("2026010100", "2026-01-01"),
        ("202601310905", "2026-01-31 09:05"),
        ("01JAN2026", "2026-01-01"),
        ("31jan26", "2026-01-31"),
        ("01JAN2026:13:30:00", "2026-01-01 13:30"),
        ("2026-02", "2026-02-01"),
        ("202611", "2026-11-01"),
        ("2026M02", "2026-02-01"),
        ("Feb 2026", "2026-02-01"),
        ("2026Q2", "2026-04-01"),
        ("2026019999", "2034-03-15 07:19:59"),
    ],
)
def test_a_time_is_read_as_it_was_meant(cell, time):
    frame = pd.DataFrame({"timestamp": [cell], "score": [0.1], "label": [0]})
    (found,) = calwatch.check(frame, period="1d").rows.timestamp
    assert found == pd.Timestamp(time).value // 1000


def test_digits_with_a_short_year_are_not_taken_for_seconds(rows):
    with pytest.raises(InputError, match="year of two digits"):
        replay(rows.assign(timestamp=rows.timestamp.dt.strftime("%y%m%d%H%M")))


def test_ids_that_name_folds_are_refused_until_ignored(rows, cli, tmp_path):
    rows["id"] = [f"Fold{i % 10:02}" for i in range(600)]
    rows.to_csv(tmp_path / "p.csv", index=False)
    for command in ("check", "gate", "init"):
        assert "--column id= " in cli(command, "p.csv", code=2).stderr
    with pytest.raises(InputError, match="repeat an id"):
        replay(rows)
    assert cli("check", "p.csv", "--column", "id=", "--json")["coverage"]["measured"] == 600
    assert 'id = ""' in cli("init", "p.csv", "--column", "id=").stdout
    assert len(replay(rows, columns={"id": None})) == 600


def test_a_customer_id_is_refused_and_rows_sent_twice_are_not(rows):
    assert calwatch.check(pd.concat([rows] * 3)).overall.n == 600
    with pytest.raises(InputError, match="100 of 600"):
        calwatch.check(rows.assign(id=np.arange(600) % 500))


def test_a_needed_column_cannot_be_declared_absent(rows):
    for name in ("score", "label"):
        with pytest.raises(InputError, match="declared to have none"):
            calwatch.check(rows, columns={name: ""})


def test_one_is_not_assumed_to_be_an_event_beside_a_declared_two(rows):
    coded = rows.assign(label=rows.label + 1)
    with pytest.raises(InputError, match="1=0"):
        calwatch.check(coded, label_values={2: 1})
    assert calwatch.check(coded, label_values={2: 1, 1: 0}).overall.positives == rows.label.sum()
    pd.testing.assert_frame_equal(replay(coded, label_values={2: 1, 1: 0}), replay(rows))


def test_flipping_zero_and_one_flips_false_and_true(rows):
    result = calwatch.check(rows.assign(label=rows.label == 0), label_values={"0": 1, "1": 0})
    assert result.overall.positives == rows.label.sum()


@pytest.mark.parametrize("third", ["2", "open"])
def test_a_third_outcome_is_refused_until_declared(rows, third):
    rows["label"] = [third] * 30 + list(map(str, rows.label[30:]))
    for read in (calwatch.check, replay):
        with pytest.raises(InputError, match=f"{third}= if"):
            read(rows)
    coverage = calwatch.check(rows, label_values={third: None}).coverage
    assert (coverage.unlabelled, coverage.set_aside) == (30, ())


def test_counts_are_not_labels(rows):
    with pytest.raises(InputError, match="count events"):
        calwatch.check(rows.assign(label=np.random.default_rng(0).poisson(rows.score)))


@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_the_predicted_class_is_not_a_label(rows, threshold):
    rows["label"] = rows.score > threshold
    apart = rows.drop(columns="label"), rows[["id", "label"]]
    for read in (lambda: replay(rows), lambda: calwatch.check(*apart)):
        with pytest.raises(InputError, match="predicted class"):
            read()
    assert calwatch.check(rows, label_values={0: 0, 1: 1}).overall.auc == 1


def test_a_sure_model_that_is_always_right_is_judged():
    frame = pd.DataFrame({"score": [0.001, 0.999] * 300, "label": [0, 1] * 300})
    assert calwatch.check(frame).overall.auc == 1


def test_rows_that_are_lost_with_their_outcome_stop_the_verdict(rows, tmp_path):
    lines = [f"{r.score},{r.label},{'a, b' * r.label * (r.Index % 2)}" for r in rows.itertuples()]
    (tmp_path / "p.csv").write_text("\n".join(["score,label,note", *lines, ""]))
    with pytest.raises(InputError, match="could change the answer"):
        calwatch.check(tmp_path / "p.csv")


def test_ids_that_lost_their_zeros_stop_the_verdict(rows):
    labels = rows[["label"]].assign(id=range(600))
    with pytest.raises(InputError, match="spelt otherwise"):
        calwatch.check(rows[["score"]].assign(id=[f"{i:03}" for i in range(600)]), labels)


def test_unnamed_indexes_in_another_order_are_not_paired_in_order(rows, cli, tmp_path):
    rows[["score"]].to_csv(tmp_path / "p.csv")
    rows[["label"]].sample(frac=1, random_state=0).to_csv(tmp_path / "l.csv")
    assert "--column id=column_1" in cli("check", "p.csv", "l.csv", code=2).stderr
    result = cli("check", "p.csv", "l.csv", "--column", "id=column_1", "--json")
    assert result["results"][0]["auc"] == calwatch.check(rows).overall.auc


def test_periods_and_a_range_index_are_restored_from_parquet(rows, tmp_path):
    month = pd.Period("2026-01")
    rows = rows.drop(columns="id").assign(timestamp=month, cohort=month).rename_axis("id")
    rows.drop(columns="label").to_parquet(tmp_path / "p.parquet")
    for source in (tmp_path / "p.parquet", pa.Table.from_pandas(rows)):
        result = calwatch.check(source, rows[["label"]][::-1], segments="cohort", period="1mo")
        assert (result.overall.n, result.rows.columns["cohort"].values) == (600, ("2026-01",))


@pytest.mark.parametrize("missing", [".", "\\N", "#NULL!"])
def test_a_package_s_word_for_missing_is_a_label_not_known_yet(rows, missing):
    rows["label"] = [missing] * 30 + list(map(str, rows.label[30:]))
    coverage = calwatch.check(rows).coverage
    assert (coverage.unlabelled, coverage.set_aside) == (30, ())


def test_an_amount_that_nothing_uses_spoils_no_row(rows):
    rows["amount"] = ["unknown", "1,234"] * 300
    assert calwatch.check(rows).overall.n == len(replay(rows)) == 600


def test_rows_with_no_amount_are_counted_and_not_priced(rows):
    rows.loc[:299, "amount"] = np.nan
    effect = calwatch.check(rows, money={"cost": 10}).money["Recalibrating"]
    assert (effect.rows, effect.unpriced) == (300, 300)
    assert "300 of 600 rows that have no amount" in effect.describe("It")


def test_a_few_defaults_in_a_safe_grade_are_tested():
    assert jeffreys(4, 952, 0.0003) == pytest.approx(stats.beta.cdf(0.0003, 4.5, 948.5))


def test_init_says_that_it_cannot_find_the_label(rows, cli, tmp_path):
    rows.drop(columns="id").rename(columns={"label": "dpd90"}).to_csv(tmp_path / "p.csv")
    assert "--column label=NAME" in cli("init", "p.csv", code=2).stderr


@pytest.mark.parametrize(("step", "period"), [("MS", "1mo"), ("W", "7d"), ("QS", "3mo")])
def test_init_proposes_no_period_shorter_than_the_dates_are_apart(cli, tmp_path, step, period):
    predictions, labels = portfolio(days=24, per_day=1000)
    dates = pd.date_range("2020-01-01", periods=24, freq=step).repeat(1000)
    predictions.assign(label=labels.label, timestamp=dates).to_parquet(tmp_path / "p.parquet")
    assert f'period = "{period}"' in cli("init", "p.parquet").stdout


def test_durations_may_be_months_and_years():
    assert duration("12mo") == duration("1y") == 365 * DAY
    assert Period.parse("1y") == Period.parse("12mo")


def test_a_frame_s_column_may_be_named_by_a_number(rows):
    rows = rows.rename(columns={"score": 1})
    assert calwatch.check(rows, columns={"score": 1}).overall.n == 600
    assert len(replay(rows, columns={"score": 1})) == 600
