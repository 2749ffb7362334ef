import gzip
import io
import json
import subprocess
import sys
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from calwatch.core.times import instant
from calwatch.errors import InputError
from calwatch.tables import open_table

CLEAN = """id,timestamp,score,country,amount,label
007,2026-01-03 10:00:00,0.125,DE,1234.5,1
7,2026-01-14 11:30:00,0.25,NA,20.25,0
x,2026-02-25 23:00:05,0.5,Côte,3000,
"""
COLUMNS = "id, ts, score, s0, amount, label"
ROWS = [
    ("007", instant("2026-01-03 10:00:00"), 0.125, "DE", 1234.5, 1),
    ("7", instant("2026-01-14 11:30:00"), 0.25, "NA", 20.25, 0),
    ("x", instant("2026-02-25 23:00:05"), 0.5, "Côte", 3000.0, None),
]
HEADER, BODY = CLEAN.split("\n", 1)


def frame():
    options = {"keep_default_na": False, "na_values": [""], "parse_dates": ["timestamp"]}
    return pd.read_csv(io.StringIO(CLEAN), dtype={"id": str}, **options)


@pytest.fixture
def same(read):
    def same(source, **options):
        assert read(source, COLUMNS, segments=("country",), **options) == ROWS
        assert read.bad == []

    return same


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "header case": HEADER.upper().replace(",", " ,") + "\n" + BODY,
    "title": "Scores, by id\n\n,,,,,\n" + CLEAN,
    "title on windows": ("\ufeffScores\n\n" + CLEAN).replace("\n", "\r\n"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n7", "\n\n  \n,,,,,\n,,\n7") + "\n\n",
    "spaces": CLEAN.replace(",", ", ").replace("\n7", "\n 7 "),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("DE", '"DE"'),
    "spare cell in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "spare cell in header": HEADER + ",\n" + BODY,
    "spare cell in one row": CLEAN.replace(",1\n", ",1,\n"),
    "words for labels": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",False\n"),
    "floats for labels": CLEAN.replace(",1\n", ",1.0\n").replace(",\n", ",NaN\n"),
    "decomposed accents": CLEAN.replace("ô", "o\u0302"),
    "money": CLEAN.replace("1234.5", '"$1,234.50"').replace("3000", '"3,000"'),
    "continental money": CLEAN.replace(",", ";")
    .replace(".", ",")
    .replace("1234,5", "1\u00a0234,50 €")
    .replace("3000", "3.000"),
    "full-width digits": CLEAN.replace("0.5", "\uff10\uff0e\uff15"),
    "pandas index": frame().to_csv(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_csv_as_people_save_it_reads_as_a_clean_one(same, how):
    same(SAVED[how])


@pytest.mark.parametrize("zipped", ["", ".gz"])
@pytest.mark.parametrize("kind", ["CSV", "parquet", "jsonl", "xlsx"])
def test_every_format_reads_alike(same, kind, zipped):
    file = io.BytesIO()
    {
        "CSV": lambda: frame().to_csv(file, index=False),
        "parquet": lambda: frame().to_parquet(file),
        "jsonl": lambda: frame().to_json(file, orient="records", lines=True, date_format="iso"),
        "xlsx": lambda: frame().to_excel(file, index=False, startrow=2, startcol=1),
    }[kind]()
    content = gzip.compress(file.getvalue()) if zipped else file.getvalue()
    same(content, name=f"p [1]'s*.{kind}{zipped}")


def test_frames_read_alike_whatever_their_index_and_types(same):
    same(frame().set_axis([5, 5, 2]))
    same(frame().set_index("id"))
    same(frame().convert_dtypes().astype({"country": "category", "score": "float32"}))
    same(frame().astype(object).assign(junk=[1, "a", {}], band=pd.cut([1, 2, 3], 2)))
    same(frame().assign(label=[True, False, None], nothing=None))
    same(pa.Table.from_pandas(frame()))


def test_a_named_encoding_is_used_and_no_other_is_guessed(same):
    for encoding in ("cp1252", "utf-16"):
        same(CLEAN.encode(encoding), encoding=encoding)
        with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
            same(CLEAN.encode(encoding))


def test_an_id_is_the_same_text_from_any_type(read):
    for ids in ([7, 12345678901], [7.0, 12345678901.0], ["7", "12345678901"]):
        assert read(pd.DataFrame({"id": ids, "score": 0.5}), "id") == ["7", "12345678901"]
        lines = "".join(json.dumps({"id": i, "score": 0.5}) + "\n" for i in ids)
        assert read(lines, "id", name="p.jsonl") == ["7", "12345678901"]


def test_a_float_too_large_to_be_one_id_is_set_aside(read):
    assert read(pd.DataFrame({"id": [1, 2, 2.0**60], "score": 0.5}), "id") == ["1", "2"]
    assert "rounded" in read.bad[0][1]


def test_json_lines_may_vary_their_keys_and_hold_a_bad_line(read):
    lines = [
        '{"score": 0.1, "id": 123456789012345678901234567890}',
        "",
        "{oops}",
        '{"id": "a\\"\\u00e9", "score": "0.2", "a/b": "x", "label": true, "amount": NaN}',
        '{"id": "c", "score": 0.3, "label": null, "a/b": {"c": 1}}\n',
    ]
    assert read("\n".join(lines), "id, score, label, s0", name="p.jsonl", segments=("a/b",)) == [
        ("123456789012345678901234567890", 0.1, None, ""),
        ('a"é', 0.2, 1, "x"),
        ("c", 0.3, None, '{"c":1}'),
    ]
    assert [row[:2] for row in read.bad] == [(3, "it is not a JSON object")]
    assert "{oops}" in read.bad[0][2]


def test_the_sheet_with_the_columns_is_read_unless_several_have_them(read, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "p.xlsx"
    book.active.append(["Notes"])
    data = book.create_sheet("March")
    for row in [[], ["Report"], ["ID", "Score", "Amount"], [7, 0.5, 1.234], [8, "#DIV/0!", 1]]:
        data.append(row)
    book.save(path)
    assert read(path, "line, id, amount", decimal=",") == [(4, "7", 1.234)]
    book.copy_worksheet(data).title = "April"
    book.save(path)
    with pytest.raises(InputError, match=r"'March', 'April'.*--sheet"):
        read(path)
    assert read(path, "id", sheet="april") == ["7"]


def many(rows):
    return "id,score,note\n" + "".join(f"{i},0.5,{'n' * 30}\n" for i in range(2, rows + 2))


def test_lines_keep_their_numbers_across_blocks_and_ragged_rows(read):
    text = many(150_000)
    for line in (2, 60_000, 60_001, 150_001):
        text = text.replace(f"\n{line},0.5,", f"\n{line},0,5,")
    assert set(read(text, "line - id::INT")) == {0}
    assert [row[0] for row in read.bad] == [2, 60_000, 60_001, 150_001]
    assert json.loads(read.bad[0][2]) == {"id": "2", "score": "0", "note": "5," + "n" * 30}


BROKEN = {
    "p.csv": (b"", "empty"),
    "blank.csv": (b"\n \n", "empty"),
    "cut.csv": (many(9)[:-36].encode(), "cut short in line 10"),
    "cut.csv.gz": (gzip.compress(many(90_000).encode())[:-2000], "cut short"),
    "cut.parquet": (frame().to_parquet()[:-20], "cut short"),
    "cut.jsonl": (b'{"score": 0.1}\n{"score": 0.2}\n{"sco', "cut short in line 3"),
    "cut.xlsx": (b"PK\x03\x04...", "cannot be read"),
    "array.json": (b'[\n{"score": 0.1},\n{"score": 0.2}]', "not JSON Lines"),
    "quote.csv": (many(9).replace("\n4,", '\n"4,').encode(), "quote opens in line 4"),
    "last quote.csv": (many(9).replace("\n4,0.5,", '\n4,0.5,"').encode(), "quote opens in line 4"),
    "long quote.csv": (many(200_000).replace("\n9000,", '\n"9000,').encode(), "quote"),
    "late byte.csv": (many(9000).encode() + b"1,0.5,\xe9\n", "not utf-8"),
    "twice.csv": (b"Score,SCORE\n0.1,0.2\n", "columns 1 and 2"),
    "other.csv": (b"id,scores\n1,0.2\n", "--column score=scores"),
    "p.zip": (b"PK\x03\x04...", "zip archive"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_refused_with_its_name_and_cause(read, name):
    content, cause = BROKEN[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(content, name=name)


def test_a_missing_file_and_a_folder_are_named(read, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="folder"):
        read(tmp_path)


@pytest.mark.parametrize("text", ["id,score\n", "id,score"])
def test_a_header_alone_is_no_rows(read, text):
    assert read(text) == []


def test_a_plain_table_keeps_its_own_headers(db, tmp_path):
    (tmp_path / "t.csv").write_text('Plans\n\nName;"A ""b""";name;\nx;1;y;\n\n')
    table = open_table(db, tmp_path / "t.csv").to_arrow()
    assert table.to_pylist() == [{"Name": "x", 'A "b"': "1", "name_3": "y", "column_4": None}]


def test_files_are_read_without_pandas(tmp_path):
    frame().to_parquet(tmp_path / "p.parquet")
    frame().assign(timestamp=datetime.fromisoformat("2026-01-03")).to_excel(tmp_path / "p.xlsx")
    (tmp_path / "p.csv").write_text(CLEAN + "a,b\n")
    script = """import sys; from calwatch.analysis.checking import check
for kind in ("parquet", "xlsx", "csv"): check("p." + kind, segments="country", period="1d")
assert "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
@pytest.mark.parametrize("rows", [3, 200_000])
def test_a_table_as_one_json_document_is_told_that_it_is_not_json_lines(read, orient, rows):
    text = pd.DataFrame({"score": [0.125] * rows, "label": 0}).to_json(orient=orient)
    with pytest.raises(InputError, match=r"not JSON Lines.*lines=True"):
        read(text, name="p.json")


def test_a_lone_or_long_json_line_may_begin_with_a_nested_value(read):
    assert read('{"more": {"a": 1}, "score": 0.5}', "score", name="p.json") == [0.5]
    long = '{"more": [' + "0, " * 60_000 + '0], "score": 0.5}\n'
    assert read(long * 2, "score", name="p.json") == [0.5, 0.5]
