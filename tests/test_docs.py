"""Every sh and python block of the README and the docs runs, in the folder that the demo leaves."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from calwatch.config import Config, Model, Route, parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```({language})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(argv, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        argv,
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, f"{argv[-1]}\n{done.stdout}{done.stderr}"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run(["calwatch", "demo", "."], folder)
    return folder


@each_page
def test_commands_and_snippets_run(page, demo, tmp_path):
    folder = shutil.copytree(demo, tmp_path / "page")
    program = ""
    for language, code in blocks(page, "sh|python"):
        if language == "sh":
            # This test is itself under `uv run`, and cannot run the tests once more.
            script = code.replace("uv run pytest", "true").replace("uv run ", "")
            run(["bash", "-euo", "pipefail", "-c", script], folder)
        else:
            program += code
            run([sys.executable, "-c", program], folder)


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@each_page
def test_settings_are_valid(page):
    for _, text in blocks(page, "toml"):
        document = tomllib.loads(text)
        if not set(document) <= set(Config.model_fields):
            document = {"models": {"m": document}}
        named = {name for route in document.get("alerts", []) for name in route.get("models", [])}
        models = dict.fromkeys(named, {}) | document.get("models", {})  # noqa: RUF024
        models = {name: {"maturity": "1d"} | model for name, model in models.items()}
        assert set(parse(document | {"models": models}).models) == set(models)


def test_every_key_is_documented():
    pages = {Config: "configuration.md", Model: "configuration.md", Route: "alerts.md"}
    for section, name in pages.items():
        text = (ROOT / "docs" / name).read_text()
        assert [key for key in section.model_fields if key != "name" and key not in text] == []
