from pathlib import Path

import numpy as np
import pytest

from calwatch import config
from calwatch.core.times import DAY
from tests.scored import apart, scored


def proposed(cli, *arguments):
    cli("init", *arguments)
    return config.load("calwatch.toml").model(None)


def test_a_messy_export_gives_a_config_that_runs(cli):
    table = scored(4000)
    predictions, labels = apart(table, np.random.default_rng(0).uniform(0, 12, len(table)))
    theirs = {"id": "Loan No", "timestamp": "scoredAt", "score": "PD", "country": 'Land "x"'}
    predictions.assign(income=range(4000)).rename(columns=theirs).to_csv(
        "p [1].csv", sep=";", decimal=",", date_format="%d/%m/%Y %H:%M", index=False
    )
    labels.set_axis(["loan", "defaulted", "known"], axis=1).to_csv("l.csv", index=False)
    model = proposed(cli, "p [1].csv", "l.csv", "--model", "my loans")
    assert (model.maturity.plus, str(model.period)) == (14 * DAY, "1d")
    assert model.segments == (("channel",), ('Land "x"',))
    assert "# 99.5% of labels came within 14d" in Path("calwatch.toml").read_text()
    cli("run", "--once")
    status = cli("status", "--json")["models"]["my loans"]
    assert (status["predictions"], status["labels"]) == (4000, 4000)


def test_only_positive_labels_mean_that_silence_is_negative(cli):
    predictions, labels = apart(scored(600))
    predictions.to_parquet("p.parquet")
    labels[labels.label == 1].to_parquet("l.parquet")
    model = proposed(cli, "p.parquet", "l.parquet")
    assert (model.unlabelled, str(model.period)) == ("negative", "7d")


def test_a_maturity_that_the_data_cannot_show_is_called_a_guess(cli):
    scored(600).assign(score=lambda t: 100 * t.score).to_csv("p.csv", index=False)
    assert "--score-scale percent" in cli("init", "p.csv", code=2).stderr
    assert proposed(cli, "p.csv", "--score-scale", "percent").score_scale == "percent"
    assert "A GUESS" in Path("calwatch.toml").read_text()


def test_a_labelled_table_with_no_ids_gives_a_config_to_replay(cli):
    scored(600).drop(columns="id").to_csv("p.csv", index=False)
    assert "This table has no ids" in cli("init", "p.csv").stdout
    assert cli("replay", "--json")["summary"]["model"]["labels"] == 600


def test_an_existing_config_is_never_overwritten(cli):
    scored(100).to_csv("p.csv", index=False)
    Path("calwatch.toml").write_text("# mine")
    assert "[models.model]" in cli("init", "p.csv").stdout
    assert Path("calwatch.toml").read_text() == "# mine"


def test_a_config_in_another_folder_finds_its_files(cli):
    scored(100).to_csv("p.csv", index=False)
    cli("init", "p.csv", "--config", "etc/c.toml")
    cli("run", "--once", "--config", "etc/c.toml")
    assert cli("status", "--config", "etc/c.toml", "--json")["models"]["model"]["labels"] == 100


@pytest.mark.parametrize(
    ("stream", "period", "column", "days"),
    [("hotel_bookings", "1d", "arrival_date", 14), ("us_sports_538", "7d", None, 2)],
)
def test_the_public_streams_get_their_known_settings(cli, streams, stream, period, column, days):
    model = proposed(cli, *(streams / stream / f"{t}.parquet" for t in ("predictions", "labels")))
    assert (str(model.period), model.maturity.column) == (period, column)
    assert model.maturity.plus == days * DAY
