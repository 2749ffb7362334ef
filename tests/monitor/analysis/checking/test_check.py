import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from calwatch import check, gate
from calwatch.calibrators import Calibrator
from calwatch.engine.logodds import logit
from calwatch.errors import InputError
from tests.scored import apart, scored


def frame(header, *rows):
    return pd.DataFrame(rows, columns=header.split())


def test_the_command_agrees_with_scikit_learn_by_segment_and_period(cli):
    table = scored(6000).assign(score=lambda t: t.score.round(2))
    predictions, labels = apart(table)
    predictions.to_csv("p.csv", index=False)
    labels.to_parquet("l.parquet")
    by = ["--segment", "country", "--segment", "channel*country", "--period", "1mo"]
    results = cli("check", "p.csv", "l.parquet", *by, "--json")["results"]
    assert len(results) == (1 + 3 + 6) * (1 + 3)
    assert (results[0]["segment"], results[0]["period"]) == ({}, None)
    for result in results:
        rows = table
        for column, value in result["segment"].items():
            rows = rows[rows[column].isna() if value is None else rows[column] == value]
        if result["period"]:
            rows = rows[rows.timestamp.dt.month == pd.Timestamp(result["period"]).month]
        assert (result["n"], result["positives"]) == (len(rows), rows.label.sum())
        loss = metrics.log_loss(rows.label, rows.score, labels=[0, 1])
        assert result["log_loss"] == pytest.approx(loss, abs=1e-9)
        if rows.label.nunique() == 2:
            assert result["auc"] == pytest.approx(metrics.roc_auc_score(rows.label, rows.score))


def test_neither_order_nor_index_changes_a_result():
    table = scored(3000)
    shuffled = table.sample(frac=1, random_state=1).set_axis([7] * 3000)
    options = {"segments": ["channel"], "period": "7d", "decision_region": (0.01, 0.1)}
    assert check(table, **options).to_dict() == check(*apart(shuffled), **options).to_dict()


def test_weeks_begin_on_monday():
    weeks = check(scored(500), period="7d").table().period.dropna()
    assert set(weeks.dt.day_name()) == {"Monday"}


def test_one_table_needs_no_id_or_timestamp():
    assert check(scored(100)[["score", "label"]]).overall.n == 100


@pytest.mark.parametrize("form", ["%Y-W%V", "day %j", "01/%m/%Y", "unknown", "0001-01-01"])
def test_times_that_cannot_be_read_matter_only_where_they_are_needed(tmp_path, form):
    table = scored(300)
    tables = [t.assign(timestamp=t.timestamp.dt.strftime(form)) for t in apart(table)]
    result = check(*tables)
    assert (result.overall, result.coverage.set_aside) == (check(table).overall, ())
    result.write_html(tmp_path / "check.html")
    assert check(apart(table)[0], tables[1], period="1mo").overall.n == 300
    for need in ({"period": "1mo"}, {"maturity": "1d"}, {"now": "2026-06-01"}):
        with pytest.raises(InputError, match="timestamp"):
            check(*tables, **need)


def test_the_times_that_can_be_read_are_kept_for_the_report(tmp_path):
    times = ["2026-01-13", "14 Jan 2026", "unknown", "2999-01-01"]
    result = check(pd.DataFrame({"score": 0.1, "label": [0, 1, 0, 1], "timestamp": times}))
    read = [pd.Timestamp(time).value // 1000 for time in times[:2]]
    assert sorted(result.rows.timestamp) == [-1, -1, *read]
    result.write_html(tmp_path / "check.html")


@pytest.mark.parametrize("judge", [check, gate])
def test_times_are_needed_where_they_settle_which_label_counts(judge):
    rows = frame(
        "id score label timestamp", ("a", 0.1, 1, "02/01/2026"), ("a", 0.1, 0, "01/02/2026")
    )
    for tables in ([rows], [frame("id score", ("a", 0.1)), rows]):
        with pytest.raises(InputError, match="--date-order"):
            judge(*tables)
    result = judge(rows, date_order="dmy")
    assert getattr(result, "check", result).overall.positives == 1


def test_the_first_prediction_and_the_latest_label_stand():
    predictions = frame("id score", ("a", 0.1), ("a", 0.9), ("b", 0.2), ("c", 0.3), (None, 0.4))
    labels = frame(
        "id label timestamp",
        ("a", 1, "2026-01-05"),
        ("a", 0, "2026-01-02"),
        ("b", 1, "2026-01-02"),
        ("b", 0, "2026-01-02"),
        ("c", 0, "2026-01-02"),
        ("c", 1, None),
        ("stray", 1, "2026-01-02"),
    )
    result = check(predictions, labels)
    assert dict(zip(result.rows.score, result.rows.positives, strict=True)) == {
        0.1: 1,
        0.2: 0,
        0.3: 1,
    }
    counts = result.coverage
    assert (counts.repeated_predictions, counts.repeated_labels) == (1, 3)
    assert (counts.unmatched_labels, counts.set_aside[0].rows) == (1, 1)


def test_a_row_sent_again_may_bring_its_label():
    result = check(frame("id score label", ("a", 0.1, None), ("a", 0.1, 1), ("a", 0.1, None)))
    assert (result.overall.n, result.overall.positives) == (1, 1)


@pytest.mark.parametrize("other", [("2026-02-01", 0.1), ("2026-01-01", 0.9)])
def test_a_label_beside_another_prediction_under_the_id_does_not_count(other):
    rows = [("a", "2026-01-01", 0.1, 0), ("b", "2026-01-01", 0.1, None)]
    result = check(frame("id timestamp score label", *rows, ("a", *other, 1), ("b", *other, 1)))
    assert (result.overall.n, result.overall.positives) == (1, 0)


def test_ids_that_never_match_are_refused_with_an_example_of_each():
    with pytest.raises(InputError, match=r"'7'.*'007'"):
        check(frame("id score", ("007", 0.1)), frame("id label", (7, 1)))


def test_files_with_no_ids_pair_in_order_but_frames_do_not(tmp_path):
    (tmp_path / "p.csv").write_text("Scores\n\nscore\n0.1\nbad\n0.3\n")
    (tmp_path / "l.csv").write_text("label\n0\n0\n1\n")
    rows = check(tmp_path / "p.csv", tmp_path / "l.csv").rows
    assert dict(zip(rows.score, rows.positives, strict=True)) == {0.1: 0, 0.3: 1}
    with pytest.raises(InputError, match="no column 'id'"):
        check(frame("score", [0.1]), frame("label", [1]))


@pytest.mark.parametrize(
    ("column", "theirs"),
    [
        ("loan_id", lambda t: t.sort_values("label")),
        ("loan_id", lambda t: t.assign(loan_id=t.loan_id + "x")),
        ("loan", lambda t: t.sort_values("label")),
    ],
)
def test_files_whose_shared_column_disagrees_are_not_paired_in_order(tmp_path, column, theirs):
    table = scored(200).rename(columns={"id": column})
    table[[column, "score", "channel"]].to_csv(tmp_path / "p.csv", index=False)
    theirs(table[[column, "label", "channel"]]).to_parquet(tmp_path / "l.parquet")
    with pytest.raises(InputError, match=f"--column id={column}$"):
        check(tmp_path / "p.csv", tmp_path / "l.parquet")


def test_shared_columns_that_rightly_differ_do_not_stop_the_pairing(tmp_path):
    table = scored(200).drop(columns="id").assign(loan_id=range(200), status="open", run_id=1)
    table = table.assign(date=table.timestamp, balance=range(200))
    table.assign(label=None).to_csv(tmp_path / "p.csv", index=False)
    later = table.timestamp + pd.Timedelta(days=1)
    table = table.assign(timestamp=later, date=later, status="closed", run_id=2)
    table = table.assign(loan_id=table.loan_id * 1.0, balance=table.balance + 1)
    table.drop(columns="score").to_csv(tmp_path / "l.csv", index=False)
    assert check(tmp_path / "p.csv", tmp_path / "l.csv").overall.n == 200


def test_unobservable_rows_are_no_evidence():
    table = scored(1000).assign(observable=lambda t: t.score < 0.2)
    result = check(table, unlabelled="negative")
    assert result.overall.n == table.observable.sum() == 1000 - result.coverage.unobservable


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_partial_labels_are_counted_and_shown(share):
    predictions, labels = apart(scored(1000))
    result = check(predictions, labels[: int(1000 * share)], segments="channel", period="1d")
    assert (result.overall.n, result.coverage.unlabelled) == (1000 * share, 1000 - 1000 * share)
    assert ("may bias" in str(result.verdict)) == (share == 0.3)
    assert sum(result.unlabelled_by_bucket()) == (700 if share == 0.3 else 0)
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert len(result.table()) == len(result.results)


def test_a_maturity_removes_the_bias_of_early_labels():
    table = scored(40_000)
    predictions, labels = apart(table, np.where(table.label, 1, 30))
    known = labels[labels.timestamp <= predictions.timestamp.max()]
    assert check(predictions, known).verdict.status == "miscalibrated"
    mature = check(predictions, known, maturity="30d")
    assert (mature.verdict.status, mature.verdict.warnings) == ("calibrated", ())
    assert mature.coverage.not_due == pytest.approx(20_000, rel=0.05)

    silent = check(predictions, known[known.label == 1], maturity="30d", unlabelled="negative")
    assert silent.overall == mature.overall
    as_of = check(predictions, labels, maturity="30d", now=predictions.timestamp.max())
    assert as_of.overall == mature.overall


def test_a_maturity_may_count_from_a_column():
    table = frame("score label stay", (0.1, 1, "2026-01-01"), (0.2, 0, "2026-01-20"))
    assert check(table, maturity="14d", maturity_from="stay", now="2026-02-01").overall.n == 1
    assert check(table, maturity_from="stay").overall.n == 2


def test_a_calibrator_is_applied_with_its_segment_offsets():
    table = scored(30_000, lambda t: 0.6 * (t.channel == "web"))
    calibrator = Calibrator(offsets={"channel": {"web": 0.6}})
    assert check(table).verdict.status == "miscalibrated"
    assert check(table, calibrator=calibrator).verdict.status == "calibrated"


def test_versions_are_measured_apart():
    table = scored(100).assign(version=["v1", "v2"] * 50)
    assert list(check(table).table().segment) == ["all rows", "version = v1", "version = v2"]


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (lambda t: 0.0, "Calibrated"),
        (lambda t: -0.4, "probabilities are too high"),
        (lambda t: np.where(t.channel == "web", 0.3, -0.35), "channel = web: .* too low by 0.[23]"),
        (lambda t: 0.4 * t.score.between(0.01, 0.1), "Probabilities of 1% to 10%: .* too low"),
        (lambda t: -0.4 * (logit(t.score) + 1.7), "too extreme"),
        (lambda t: -2 * logit(t.score), "look inverted"),
    ],
)
def test_the_verdict_says_where_and_which_way(error, words):
    verdict = check(
        scored(60_000, error)[["score", "label", "channel"]], segments="channel"
    ).verdict
    assert pd.Series([str(verdict)]).str.contains(words).all(), verdict


def test_a_few_rows_are_no_verdict():
    assert check(scored(30)).verdict.status == "undecided"


def test_the_hotels_opposite_errors_are_both_named(cli, streams):
    files = [streams / "hotel_bookings" / f"{name}.parquet" for name in ("predictions", "labels")]
    said = " ".join(cli("check", *files, "--segment", "hotel").stdout.split())
    assert "Resort Hotel: predicted 20.8%, observed 25.8%" in said
    assert "City Hotel errs the other way: predicted 36.5%, observed 34.6%" in said


def test_the_terminal_shows_odd_names_as_text_and_every_table(cli):
    scored(300).assign(channel="[red]=1\x1b[2J").to_csv("p.csv")
    options = ["-s", "channel", "--period", "1d", "--decision-region", 0.999, 1]
    said = cli("check", "p.csv", *options).stdout
    assert "[red]=1" in said
    assert "\x1b" not in said
    assert "latest 40 of" in said


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--segment", "chanel"], "Did you mean 'channel'"),
        (["--segment", "id"], "too many for segments"),
        (["--period", "daily"], "not a period"),
        (["--period", "1s"], "use a longer"),
        (["--maturity", "90"], "not a duration"),
        (["--decision-region", 0.2, 0.1], "the lower first"),
        (["--column", "score"], "score=p_fraud"),
        (["--label-value", "bad=2"], "0 or 1"),
        (["--calibrator", "p.csv"], "not valid JSON"),
    ],
)
def test_a_wrong_argument_exits_2_with_its_cause(cli, arguments, cause):
    scored(6000).to_csv("p.csv")
    assert cause in cli("check", "p.csv", *arguments, code=2).stderr


@pytest.mark.parametrize(
    ("other", "warned"), [("WEB", True), ("web.", True), ("\uff57eb", True), ("web+", False)]
)
def test_segments_that_look_like_one_are_kept_apart_with_a_warning(other, warned):
    table = scored(300).assign(channel=["web", "web", other] * 100)
    found = check(table, segments="channel")
    assert sorted(result.figures.n for result in found.results) == [100, 200, 300]
    assert any(repr(other) in warning for warning in found.verdict.warnings) == warned
