import pytest

from calwatch.tables import Reading, stage, workspace


@pytest.fixture
def staged(tmp_path):
    def run(text, select, table="predictions", **options):
        (path := tmp_path / "log.csv").write_text(text)
        with workspace("200MB") as db:
            stage(db, path, table, Reading(**options), "t", require=["label"])
            reasons = db.sql("SELECT reason FROM t_bad ORDER BY line").fetchall()
            rows = db.sql(f"SELECT {select} FROM t ORDER BY line").fetchall()
        return rows, [reason for (reason,) in reasons]

    return run


@pytest.mark.parametrize("weight", ["-1", "inf", "nan", "", "heavy"])
def test_a_weight_that_is_negative_or_not_finite_is_a_bad_row(staged, weight):
    text = f"score,label,sample_weight\n0.1,0,2.5\n0.2,1,{weight}\n0.3,0,0\n"
    rows, [reason] = staged(text, "sample_weight, trials, positives")
    assert rows == [(2.5, 1, None), (0, 1, None)]
    assert reason.startswith("sample_weight")


@pytest.mark.parametrize("counts", ["2.5,1", "4,0.5", "4,5", "-4,0", ",0"])
def test_counts_are_whole_and_positives_lie_among_the_trials(staged, counts):
    text = f'score,trials,positives\n0.1,"1,200",30\n0.2,{counts}\n0.3,5.0,0\n0.4,7,\n'
    rows, reasons = staged(text, "trials, positives, label")
    assert rows == [(1200, 30, 1), (5, 0, 0), (7, None, None)]
    assert len(reasons) == 1


def test_positives_may_come_in_the_table_of_labels(staged):
    text, columns = "id,clicks\na,3\nb,\n", {"positives": "clicks"}
    assert staged(text, "id, positives", "labels", columns=columns) == ([("a", 3)], [])


def test_a_weight_takes_the_decimal_mark_of_the_scores(staged):
    text = "score;label;sample_weight;subject\n0,1;0;1,250;ann\n0,2;1;3;\n"
    assert staged(text, "sample_weight, subject")[0] == [(1.25, "ann"), (3, None)]
