from pathlib import Path

import pytest

from calwatch.calibrators import Calibrator, write
from tests.scored import scored


@pytest.mark.parametrize(
    "command",
    [
        "check x.csv --html x.csv",
        "check x.csv --html link.csv",
        "check x.csv --calibrator c.json --html ./c.json",
        "gate x.csv --fit x.csv",
        "gate x.csv --html x.csv",
        "apply x.csv --calibrator c.json -o c.json",
        "apply x.csv -o inbox/p.csv",
        "replay --scored inbox/p.csv",
        "replay --html calwatch.toml",
        "replay --html labels.db",
        "report -o calwatch.db",
        "calibrators export -o inbox/../inbox/p.csv",
        "certificates list --export inbox/p.csv",
        "certificates check --export inbox/p.csv",
        "set-aside export inbox/p.csv",
        "backup calwatch.toml",
    ],
)
def test_no_output_replaces_an_input_and_no_work_is_done(site, cli, command):
    site.configure(labels={"url": "sqlite:///labels.db", "table": "t"}).drop("p.csv", scored(50))
    scored(50).to_csv("x.csv")
    Path("link.csv").symlink_to("x.csv")
    write("c.json", Calibrator())

    def files():
        return {path: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()}

    before = files()
    assert "this is an input" in cli(*command.split(), code=2).stderr
    assert files() == before
