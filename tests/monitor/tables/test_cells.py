import json

import numpy as np
import pandas as pd
import pytest

import calwatch
from calwatch.core.times import instant
from calwatch.errors import InputError


def table(header, *cells):
    return f"score\t{header}\n" + "".join(f"0.5\t{cell}\n" for cell in cells)


LOCAL = [
    "2026-01-31 22:05:00",
    "2026-01-31T22:05",
    "2026-01-31 22:05:00.000000000",
    "2026/01/31 22:05:00",
    "2026.1.31 22.05",
    "31/01/2026 22:05",
    "31.01.2026, 22:05:00",
    "31-01-26 22:05",
    "31/01/26 22:05",
    "1/31/2026 10:05 PM",
    "1/31/26 10:05:00\u202fpm",
    "2026-01-31 10:05 PM",
    "2026-01-31 10:05:00 PM",
    "31 Jan 2026 22:05",
    "31-JAN-26 22:05",
    "January 31, 2026 10:05 PM",
    "20260131220500",
    "46053.9201388889",
]
ZONED = [
    "2026-01-31T22:05:00Z",
    "2026-01-31T22:05Z",
    "2026-01-31 22:05:00.000+00:00",
    "2026-02-01T03:35:00+05:30",
    "2026-01-31T23:05+01:00",
    "2026-01-31 17:05:00-05",
    "2026-01-31 23:05:00 +0100",
    "2026-01-31 22:05:00 UTC",
    "2026-01-31 23:05:00 GMT+1",
    "2026-01-31 23:05:00 CET",
    "2026-01-31 17:05:00 America/New_York",
    "Sat, 31 Jan 2026 22:05:00 GMT",
    "20260131T220500Z",
    *("1769897100" + zeros for zeros in ("", ".0", "000", "000000", "000000000")),
]
MOMENT = instant("2026-01-31T22:05")


@pytest.mark.parametrize("text", LOCAL + ZONED)
def test_a_time_in_any_usual_form(read, text):
    assert read(table("timestamp", text), "ts") == [MOMENT]
    in_tokyo = MOMENT if text in ZONED else instant("2026-01-31T22:05+09:00")
    assert read(table("timestamp", text), "ts", timezone="Asia/Tokyo") == [in_tokyo]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_typed_time_keeps_its_zone(read, unit):
    naive = pd.Series(["2026-01-31 22:05"], dtype=f"datetime64[{unit}]")
    zoned = naive.dt.tz_localize("UTC").dt.tz_convert("America/Lima")
    for times, expected in [(naive, instant("2026-01-31T22:05+09:00")), (zoned, MOMENT)]:
        frame = pd.DataFrame({"score": 0.5, "timestamp": times})
        assert read(frame, "ts", timezone="Asia/Tokyo") == [expected]
        assert read(frame.to_parquet(), "ts", timezone="Asia/Tokyo") == [expected]


def test_midnight_and_noon_on_a_twelve_hour_clock(read):
    found = read(table("timestamp", "1/31/2026 12:05 AM", "1/31/2026 12:05 PM", "20260131"), "ts")
    assert found == [instant(f"2026-01-31T{clock}") for clock in ("00:05", "12:05", "00:00")]


@pytest.mark.parametrize(
    "text",
    ["0001-01-01", "9999-12-31", "2026-02-30", "infinity", "epoch", "0"]
    + [f"2026-01-31 22:05:00 {zone}" for zone in ("IST", "Mars/Olympus")],
)
def test_an_absurd_or_unclear_time_is_set_aside(read, text):
    assert len(read(table("timestamp", "2026-01-31", "2026-01-31", text))) == 2
    assert read.bad[0][:2] == (4, f"timestamp '{text}' is not a time between 1970 and 2200")


def test_a_file_has_one_date_order(read):
    early = ["01/02/2026"] * 5000
    assert read(table("timestamp", *early, "13/02/2026"), "ts")[0] == instant("2026-02-01")
    assert read(table("timestamp", *early, "02/13/2026"), "ts")[0] == instant("2026-01-02")
    assert read(table("timestamp", *early), "ts", date_order="mdy")[0] == instant("2026-01-02")
    with pytest.raises(InputError, match=r"cannot be told apart.*line 2.*--date-order"):
        read(table("timestamp", *early))
    with pytest.raises(InputError, match=r"line 2 has the day first.*line 3 the month"):
        read(table("timestamp", "13/02/2026", "02/13/2026"))
    with pytest.raises(InputError, match="does not fit the date order mdy"):
        read(table("timestamp", *early, "13/02/2026"), date_order="mdy")


def test_seconds_since_a_start_are_not_taken_for_spreadsheet_days(read):
    with pytest.raises(InputError, match="is not a time"):
        read(table("timestamp", *range(0, 120_000, 1000)))


def test_an_amount_that_reads_two_ways_follows_the_file_or_is_refused(read):
    assert read("score;amount\n0,5;1.234\n1;1,234\n", "amount") == [1234, 1.234]
    assert read("score;amount\n0.5;(1,234)\n1;1.234\n", "amount") == [-1234, 1.234]
    assert read("score;amount\n1;1,234\n", "amount", decimal=",") == [1.234]
    with pytest.raises(InputError, match="thousands or decimals"):
        read("score;amount\n1;1,234\n")


def scores(values):
    return "score\n" + "".join(f"{value}\n" for value in values)


def test_scores_on_another_scale_are_refused_with_the_option_that_declares_it(read):
    rare = np.random.default_rng(0).lognormal(-1.5, 0.8, 1000)  # 3% of these exceed 1
    with pytest.raises(InputError, match="--score-scale percent"):
        read(scores(rare))
    with pytest.raises(InputError, match="--score-scale percent"):
        read(scores(["0.5%", "0.7%"]))
    with pytest.raises(InputError, match="--score-scale logit"):
        read(scores(np.log(rare)))
    with pytest.raises(InputError, match="base=600,odds=50,pdo=20"):
        read(scores([640, 710]))
    assert read(scores(["0,5 %", "12"]), "score", score_scale="percent") == [0.005, 0.12]
    assert read(scores([0, -1000, 1000]), "score", score_scale="logit") == [0.5, 0, 1]


def test_a_thin_tail_that_runs_on_past_1_betrays_percentages_and_junk_does_not(read):
    rare = np.random.default_rng(0).lognormal(-2.4, 0.8, 30_000)  # 0.14% of these exceed 1
    for values in (rare, [*rare.round(2), -1]):
        with pytest.raises(InputError, match="--score-scale percent"):
            read(scores(values))
    common = np.random.default_rng(0).random(30_000)
    junk = [7, 99, -1, *range(2, 20)]
    over, rounding = np.linspace(1.01, 1.2, 12), 1 + np.arange(1, 40) * 1e-7
    for sound, bad in [
        (rare[rare < 1], junk),
        (rare[rare < 1], rounding),
        (common, over),
        (rare / 100, over),
    ]:
        assert len(read(scores([*sound, *bad]), "score")) == len(sound)


def test_sentinels_and_junk_are_set_aside_whole_enough_to_mend(read):
    junk = ["-1", "-1", "99", "NaN", "inf", "#DIV/0!"]
    assert read(scores([0.5] * 9 + junk), "score") == [0.5] * 9
    assert [json.loads(row)["score"] for _, _, row in read.bad] == junk


def test_a_file_that_is_mostly_bad_is_refused_whole(read):
    with pytest.raises(InputError, match=r"2 of its 3 rows.*line 3: id is missing"):
        read("id,score\na,0.5\n,0.5\n ,0.5\n", require=["id"])


@pytest.mark.parametrize("words", [("good", "bad"), ("1", "2"), ("0", "fraud"), ("no", "yes")])
def test_word_labels_need_a_mapping(read, words):
    text = table("label", *[words[0]] * 20, *[words[1].upper()] * 3)
    with pytest.raises(InputError, match="--label-value"):
        read(text)
    assert read(text, "label", label_values={words[0]: 0, words[1]: 1}) == [0] * 20 + [1] * 3


def test_labels_may_lack_a_time_or_not_have_come(read):
    text = "key,Known At,label\na,,1\nb,2026-01-31,\nc,2026-01-31,0\n"
    columns = {"id": "ref", "label_id": "key", "label_timestamp": "known_at"}
    found = read(text, "id, ts, label", table="labels", columns=columns, require=["id"])
    assert (found, read.bad) == ([("a", None, 1), ("c", instant("2026-01-31"), 0)], [])


def test_text_is_never_retyped_or_run(read):
    values = ["NA", "null", "007", "7.10", "1e3", "Yes", "'); DROP TABLE t; --"]
    assert read(table("it's", *values, ""), "s0", segments=("it's",)) == [*values, ""]
    values += ["7.0", "TRUE"]  # which only a segment respells
    assert read(table("id", *values), "id") == values


def test_nuls_and_overlong_text_are_set_aside(read):
    assert read(table("id", "a", "b", "c\0", "d" * 513), "id") == ["a", "b"]
    assert [line for line, _, _ in read.bad] == [4, 5]


def test_absent_columns_have_their_defaults(read):
    defaults = {"version": "", "observable": True, "sample_weight": 1, "trials": 1, "label": None}
    assert read("score\n0.5\n", ", ".join(defaults)) == [tuple(defaults.values())]


def test_a_column_that_the_user_named_must_be_there(read):
    for options in ({"columns": {"amount": "eur"}}, {"segments": ("eur",)}, {"anchor": "eur"}):
        with pytest.raises(InputError, match="no column 'eur'"):
            read("score\n0.5\n", **options)


@pytest.mark.parametrize(
    "options",
    [{"timezone": "Mars"}, {"score_scale": "%"}, {"columns": {"scor": "p"}}, {"encoding": "x"}],
)
def test_a_wrong_option_is_refused(tmp_path, options):
    (tmp_path / "p.csv").write_text("score,label\n0.5,1\n")
    with pytest.raises(InputError, match=r"Mars|'%'|'scor'|unknown encoding"):
        calwatch.check(tmp_path / "p.csv", **options)
