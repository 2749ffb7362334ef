"""One sample, saved in each ordinary way, gives `check` and the daemon the same result."""

import csv

import pytest

import calwatch
from tests.sites import Site, portfolio


def r_table(separator):
    def save(rows, path):
        style = {"sep": separator, "quoting": csv.QUOTE_NONNUMERIC, "index_label": False}
        rows.set_axis([str(i + 1) for i in range(len(rows))]).to_csv(path, **style)

    return save


def sas(rows, path):
    times = rows.timestamp.dt.strftime("%d%b%Y:%H:%M:%S").str.upper()
    rows.assign(timestamp=times).rename(columns=str.upper).to_csv(path, index=False, na_rep=".")


WAYS = {
    "pandas.csv": lambda rows, path: rows.to_csv(path),
    "european.csv": lambda rows, path: rows.to_csv(
        path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", encoding="utf-8-sig"
    ),
    "digits.csv.gz": lambda rows, path: rows.to_csv(path, index=False, date_format="%Y%m%d%H"),
    "hive.tsv": lambda rows, path: rows.to_csv(path, index=False, sep="\t", na_rep="\\N"),
    "sas.csv": sas,
    "r.txt": r_table(" "),
    "r.csv": r_table(","),
    "indexed.parquet": lambda rows, path: rows.set_index("id").to_parquet(path),
    "periods.parquet": lambda rows, path: rows.assign(
        timestamp=rows.timestamp.dt.to_period("h")
    ).to_parquet(path),
    "lines.jsonl": lambda rows, path: rows.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "sheet.xlsx": lambda rows, path: rows.to_excel(path, index=False),
}


def results(folder, name, save):
    predictions, labels = portfolio(days=4, per_day=50)
    rows = predictions.assign(
        id=range(200),
        timestamp=predictions.timestamp.dt.floor("h").dt.tz_localize(None),
        score=predictions.score.round(4),
        label=labels.label.where(labels.index % 20 > 0),
    )
    save(rows, folder / name)
    site = Site(folder, f"sqlite:///{folder}/store.db")
    site.configure(predictions=name, labels=None, segments=["country"]).cycle(7)
    checked = calwatch.check(folder / name, segments="country", period="1d").to_dict()
    return checked["results"], checked["coverage"], site.rollups()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    found = results(tmp_path_factory.mktemp("plain"), "p.parquet", lambda r, p: r.to_parquet(p))
    assert found[1]["measured"] == 190
    assert found[2]
    return found


@pytest.mark.parametrize("name", WAYS)
def test_how_a_sample_was_saved_changes_nothing(plain, tmp_path, name):
    assert results(tmp_path, name, WAYS[name]) == plain
