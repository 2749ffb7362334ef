from pathlib import Path

import pytest
from sqlalchemy import make_url

from calwatch.config import load
from calwatch.config.values import Secret
from calwatch.core.times import DAY, instant
from calwatch.errors import ConfigError

MODEL = '[models.m]\nmaturity = "90d"\n'


def loaded(tmp_path, text):
    (tmp_path / "calwatch.toml").write_text(text)
    return load(tmp_path / "calwatch.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stor = "x"', "stor: unknown key; the nearest known one is `store`"),
        (MODEL + "tolerence = 0.2", "models.m.tolerence: .*`tolerance`"),
        (MODEL + 'columns = { scor = "p" }', "`score`"),
        (MODEL + 'labels = { url = "sqlite:///x", tabel = "t" }', "`table`"),
        (MODEL + "limits = { ec = 0.1 }", "`ece`"),
        (MODEL + "money = { cots = 1 }", "`cost`"),
        (MODEL + "warehouse = { evry = 1 }", "`every`"),
        (MODEL + "exclude = [{ form = 2026-02-01, to = 2026-02-01 }]", "`from`"),
        ('[[alerts]]\nwebhok = "http://localhost"', "`webhook`"),
        ('[models.m]\nmaturity = { colum = "x" }', "`column`"),
        ("[models.m]", 'maturity: is required.*"90d"'),
        ("[models.m]\nmaturity = 90", "is not a duration"),
        (MODEL + 'period = "monthly"', "is not a period"),
        (MODEL + "decision_region = [0.1, 0.01]", "lower bound must come first"),
        (MODEL + "tolerance = nan", "tolerance"),
        (MODEL + 'timezone = "Mars/Olympus"', "not a time zone"),
        (MODEL + "exclude = [{ from = 2026-02-01, to = 2026-01-01 }]", "must come after"),
        (MODEL + "money = { cost = 1, threshold = 0.1 }", "either"),
        ('[models]\nmaturity = "1d"', r"\[models.NAME\]"),
        ("store = ", "not valid TOML.*"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message) as raised:
        loaded(tmp_path, text)
    assert "calwatch.toml" in str(raised.value)


def test_a_fault_does_not_quote_a_secret(tmp_path):
    with pytest.raises(ConfigError) as raised:
        loaded(tmp_path, MODEL + 'labels = { url = "postgresql://u:hunter2@db/x" }')
    assert "hunter2" not in str(raised.value)


def test_paths_are_relative_to_the_file_and_secrets_to_the_environment(tmp_path, monkeypatch):
    config = loaded(tmp_path, MODEL + 'publish = "out/m.json"')
    assert config.store.reveal() == f"sqlite:///{tmp_path}/calwatch.db"
    assert config.model(None).publish == tmp_path / "out/m.json"
    config = loaded(tmp_path, 'store = "postgresql://u:${PASSWORD}@db/x"')
    with pytest.raises(ConfigError, match="set PASSWORD"):
        config.store.reveal()
    monkeypatch.setenv("PASSWORD", "hunter2")
    assert config.store.reveal() == "postgresql://u:hunter2@db/x"


def test_an_exclusion_runs_through_its_last_day(tmp_path):
    text = MODEL + "exclude = [{ from = 2026-02-01, to = 2026-02-01 }]"
    (span,) = loaded(tmp_path, text).model("m").exclude
    assert (span.start, span.end - span.start) == (instant("2026-02-01"), DAY)


def test_the_example_is_valid():
    assert load(Path(__file__).parents[3] / "config" / "calwatch.toml").models


def test_a_password_from_the_environment_needs_no_escaping(monkeypatch):
    monkeypatch.setenv("PW", "p@ss/wo:rd#1?")
    url = make_url(Secret("postgresql://me:${PW}@127.0.0.1/db").database_url("store"))
    assert (url.password, url.host, url.database) == ("p@ss/wo:rd#1?", "127.0.0.1", "db")


def test_an_unescaped_password_is_refused_before_it_can_pass_for_a_host(monkeypatch):
    monkeypatch.setenv("STORE", "postgresql://me:p@ss/word@127.0.0.1/db")
    with pytest.raises(ConfigError, match="%40") as refusal:
        Secret("${STORE}").database_url("store")
    assert "ss/" not in str(refusal.value)
