import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def streams():
    """The folder of real streams, which is not part of the repository."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CALWATCH_STREAMS", beside))
    if not folder.is_dir():
        pytest.skip("the real streams are absent; set CALWATCH_STREAMS")
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in `tmp_path`, insist on its exit code, and return what it printed."""
    from calwatch.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["calwatch", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) == code, out + err
        if "--json" in arguments and code != 2:
            return json.loads(out)
        return subprocess.CompletedProcess(arguments, code, out, err)

    return run
