import pandas as pd
import pytest

from tests.sites import day

GOOD = "".join(f"g{i},{day(0)},0.2\n" for i in range(9))
BAD = f"007,never,0.2\n=x,{day(0)},high\nc,{day(0)},\n"


@pytest.fixture
def spoilt(any_site):
    any_site.configure(columns={"score": "p"}).drop("p.csv", "id,timestamp,p\n" + GOOD + BAD)
    any_site.drop("l.csv", "id,label\ng1,1\ng2,0\ng3,maybe\n=x,1\n")
    any_site.cycle(1)
    return any_site


def test_rows_are_listed_with_their_place_and_reason(spoilt, cli):
    listed = cli("set-aside", "list", "--limit", 1, "--json")
    assert listed["total"] == 4
    (row,) = listed["rows"]
    assert (row["source"], row["line"], row["row"]["id"]) == ("inbox/p.csv", 11, "007")
    assert "'maybe' is not 0, 1" in cli("set-aside", "list", "--table", "labels").stdout


@pytest.mark.parametrize("name", ["bad.csv", "bad.parquet"])
def test_mended_rows_are_taken_and_leave_the_list(spoilt, cli, name):
    assert "--table" in cli("set-aside", "export", name, code=2).stderr
    cli("set-aside", "export", name, "--table", "predictions")
    path = spoilt.folder / name
    rows = pd.read_csv(path, dtype=str) if name == "bad.csv" else pd.read_parquet(path)
    rows.loc[0, "timestamp"], rows.loc[1, "p"] = day(0), "0.9"
    rows.to_csv(path, index=False) if name == "bad.csv" else rows.to_parquet(path)
    for cleared in (2, 0):
        sent = cli("set-aside", "resend", name, "--json")
        assert sent == {"cleared": cleared, "still_bad": 1, "reason": "p is missing"}
    status = spoilt.status()
    assert (status["predictions"], status["unmatched_labels"], status["set_aside"]) == (11, 0, 2)
    assert [r["row"]["id"] for r in cli("set-aside", "list", "--json")["rows"]] == ["c", "g3"]


def test_discarded_rows_raise_no_event_when_they_come_again(spoilt, cli):
    cli("set-aside", "discard", code=2)
    assert cli("set-aside", "discard", "--source", "inbox/p.csv", "--json") == {"discarded": 3}
    spoilt.drop("p2.csv", "id,timestamp,p\n" + BAD + GOOD)
    assert spoilt.cycle(1) == []
    assert spoilt.status()["set_aside"] == 1


def test_only_an_export_can_be_sent_again(site, cli):
    path = site.configure().drop("p.csv", "id,timestamp,score\n" + GOOD)
    assert "set-aside export" in cli("set-aside", "resend", path, code=2).stderr
