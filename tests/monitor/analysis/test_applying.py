import json

import pandas as pd
import pytest
from python_calamine import CalamineWorkbook
from scipy.special import expit, logit

from calwatch.calibrators import Calibrator, Versioned, write
from tests.calibrators import SEGMENTED
from tests.sites import day, portfolio


def test_every_row_and_cell_is_kept(cli, tmp_path):
    rows = ["007,0.20,web,NA,a", "007,oops,web,NA,b", '8,0.2,,EU,"c,d"', "9,,web,NA,"]
    (tmp_path / "in.csv").write_text("\n".join(["id,score,channel,region,note", *rows]))
    write(tmp_path / "c.json", SEGMENTED)
    result = cli("apply", "in.csv", "--calibrator", "c.json", "-o", "out.csv")
    assert "2 rows are left empty, such as line 3: score 'oops'" in result.stdout
    _, *written = (line.rpartition(",") for line in (tmp_path / "out.csv").read_text().splitlines())
    assert [line[0] for line in written] == rows
    pooled = 0.9 * logit(0.2) + 0.3
    expected = [pytest.approx(expit(pooled + 0.5)), "", pytest.approx(expit(pooled - 0.2)), ""]
    assert [line[2] and float(line[2]) for line in written] == expected


def test_each_row_gets_its_own_versions_calibrator(site, cli):
    predictions, labels = portfolio(days=3, per_day=50)
    predictions["version"] = ["v1", "v2"] * 75
    site.configure().feed(predictions, labels).cycle(4)
    for version, by in (("v1", 0.5), ("v2", -0.5)):
        cli("calibrators", "shift", "--offset", by, "--model-version", version, "--now", day(5))
    pd.DataFrame({"score": 0.5, "version": ["v2", "v1", "v3", None]}).to_parquet("in.parquet")
    command = ("apply", "in.parquet", "-m", "m", "-o", "out.parquet", "--model-version", "v1")
    assert "'v3' have no calibrator" in cli(*command, "--json")["notes"][0]
    assert list(pd.read_parquet("out.parquet").probability) == pytest.approx(
        expit([-0.5, 0.5, 0, 0.5])
    )
    cli(*command, "--at", day(4.5))
    assert set(pd.read_parquet("out.parquet").probability) == {0.5}


@pytest.mark.parametrize(
    ("start", "shifts", "note"),
    [
        (Versioned(Calibrator().shifted(1), "m", "v1"), [1, 0, 1], "'v2' have no calibrator"),
        (Calibrator().shifted(1), [1, 1, 1], "names no model version"),
        (None, [0, 0, 0], "holds the raw scores"),
    ],
)
def test_before_the_first_cycle_no_version_gets_anothers_calibrator(site, cli, start, shifts, note):
    site.configure(calibrator=start and "c.json")
    write("c.json", start or Calibrator())
    pd.DataFrame({"score": 0.5, "version": ["v1", "v2", None]}).to_csv("in.csv")
    (said,) = cli("apply", "in.csv", "-o", "out.csv", "--json")["notes"]
    assert note in said
    assert list(pd.read_csv("out.csv").probability) == pytest.approx(expit(shifts))


def test_json_lines_keep_their_values(cli, tmp_path):
    rows = [
        {"id": 2**60 + 1, "score": 0.25, "more": {"a": [1, 2.5]}, "ok": True, "code": "7"},
        {"id": "007", "score": 0.5, "more": None, "ok": False, "code": 7.0},
    ]
    (tmp_path / "in.jsonl").write_text("\n\n".join([*map(json.dumps, rows), "oops\n"]))
    write("c.json", Calibrator())
    cli("apply", "in.jsonl", "--calibrator", "c.json", "-o", "out.jsonl")
    *written, broken = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert written == [row | {"probability": row["score"]} for row in rows]
    assert (broken["id"], broken["probability"]) == ("oops", None)


def test_a_workbook_keeps_the_type_of_each_column(cli):
    times = pd.to_datetime(["2026-01-31 00:00", "2026-02-01 12:30"])
    columns = {"id": ["007", "8"], "score": [0.25, 1], "n": [3, None], "ok": [True, False]}
    pd.DataFrame({**columns, "at": times}).to_excel("in.xlsx", index=False)
    write("c.json", Calibrator())
    cli("apply", "in.xlsx", "--calibrator", "c.json", "-o", "out.xlsx")
    before, after = (
        CalamineWorkbook.from_path(name).get_sheet_by_index(0, load_merged_cells=False).to_python()
        for name in ("in.xlsx", "out.xlsx")
    )
    assert [row[:-1] for row in after] == before


def test_a_header_alone_gives_a_header(cli, tmp_path):
    (tmp_path / "in.csv").write_text("id,p\n")
    write(tmp_path / "c.json", Calibrator())
    cli("apply", "in.csv", "--calibrator", "c.json", "-o", "out.csv", "--column", "score=p")
    assert (tmp_path / "out.csv").read_text() == "id,p,probability\n"


@pytest.mark.parametrize(
    ("text", "document", "out", "message"),
    [
        ("score\n0.1\n", SEGMENTED, "out.csv", "channel"),
        ("score,probability\n0.1,1\n", Calibrator(), "out.csv", "--as"),
        ("score\n0.1\n", Calibrator(), "in.csv", "this is an input"),
        ("score,version\n0.1,v1\n", Versioned(Calibrator(), "m", "v2"), "out.csv", "'v1'"),
    ],
)
def test_what_would_be_wrong_is_refused(cli, tmp_path, text, document, out, message):
    (tmp_path / "in.csv").write_text(text)
    write(tmp_path / "c.json", document)
    assert message in cli("apply", "in.csv", "--calibrator", "c.json", "-o", out, code=2).stderr
    assert (tmp_path / "in.csv").read_text() == text
    assert not (tmp_path / "out.csv").exists()


def test_a_column_is_renamed_as_check_would_take_it(cli, tmp_path):
    (tmp_path / "in.csv").write_text("p\n0.25\n")
    write(tmp_path / "c.json", Calibrator())
    command = ("apply", "in.csv", "--calibrator", "c.json", "-o", "out.csv", "--column")
    cli(*command, "score = p")
    assert (tmp_path / "out.csv").read_text() == "p,probability\n0.25,0.25\n"
    for broken in ("score", "score="):
        assert "--column score=" in cli(*command, broken, code=2).stderr
