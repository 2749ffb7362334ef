import pandas as pd

from calwatch.cli.demo import lender


def test_the_demo_tells_its_story_and_leaves_a_working_folder(cli, monkeypatch, tmp_path):
    story = cli("demo").stdout
    assert len(story.splitlines()) <= 36
    for words in (
        "Simulated",
        "Alarm",
        "Repair",
        "days before",
        "Gain",
        "broke",
        "saved by the buffer",
    ):
        assert words in story

    monkeypatch.chdir(tmp_path / "calwatch-demo")
    status = cli("status", "--json")["models"]["loans"]
    assert (status["state"], status["predictions"]) == ("ok", 90_000)
    assert 0 < status["certificates"]["invalid"] < sum(status["certificates"].values())
    (alarm,) = cli("events", "--kind", "drift", "--json")["events"]
    shifted = pd.read_csv("predictions.csv", parse_dates=["timestamp"]).timestamp.min()
    shifted += pd.Timedelta(days=lender.SHIFT_DAY)
    assert abs(pd.Timestamp(alarm["onset"]) - shifted) < pd.Timedelta(days=4)
    assert cli("run", "--once", "--json")["events"] == []


def test_the_demo_leaves_other_people_s_files_alone(cli, tmp_path):
    (tmp_path / "calwatch.toml").write_text("# mine")
    assert "holds other files" in cli("demo", ".", code=2).stderr
    assert (tmp_path / "calwatch.toml").read_text() == "# mine"
