import csv

import openpyxl
import pyarrow as pa
import pytest

from calwatch.errors import InputError
from calwatch.tables import write_table

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "{=1}"]


@pytest.mark.parametrize("kind", ["csv", "tsv", "csv.gz", "parquet", "jsonl", "jsonl.gz", "xlsx"])
def test_what_is_written_reads_back(db, read, tmp_path, kind):
    rows = pa.table({"id": ["007", 'a,"b"\tc'], "score": [0.1, 0.123456789012]})
    write_table(db, rows, tmp_path / f"out.{kind}")
    assert read(tmp_path / f"out.{kind}", "id, score") == list(
        zip(*rows.to_pydict().values(), strict=True)
    )
    assert [path.name for path in tmp_path.iterdir()] == [f"out.{kind}"]


def test_formulas_stay_text_in_csv(db, tmp_path):
    write_table(db, pa.table({"=h": [*FORMULAS[:-1], "-1.5"]}), tmp_path / "out.csv")
    cells = [cell for (cell,) in csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert cells == ["'=h", *("'" + text for text in FORMULAS[:-1]), "-1.5"]


def test_formulas_stay_text_in_a_workbook(db, tmp_path):
    write_table(db, pa.table({"=h": FORMULAS}), tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(c.value, c.data_type) for c in cells] == [(text, "s") for text in ["=h", *FORMULAS]]


def test_a_failed_write_leaves_the_old_file(db, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(Exception, match="midway"):
        write_table(db, "SELECT error('midway')", tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unknown_extension_is_refused(db, tmp_path):
    with pytest.raises(InputError, match=r"end the name in \.csv"):
        write_table(db, "SELECT 1", tmp_path / "out.doc")
