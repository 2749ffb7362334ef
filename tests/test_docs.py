"""Every sh and python block of the README and the docs runs, in the folder that the demo leaves."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from itertools import groupby
from pathlib import Path
from typing import get_args

import pytest
from pydantic import TypeAdapter
from pydantic.dataclasses import dataclass

from calwatch.cli.table_options import JUDGING, READING
from calwatch.config import Config, Model, Route, parse
from calwatch.config.settings import Settings
from calwatch.config.values import Section
from calwatch.engine.money import Rule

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


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh|python")], ids=lambda p: p.name)
def test_commands_and_snippets_run(page, demo, tmp_path):
    folder = shutil.copytree(demo, tmp_path / "page")
    program = ""
    for language, adjacent in groupby(blocks(page, "sh|python"), key=lambda block: block[0]):
        codes = [code for _, code in adjacent]
        if language == "python":
            program += "".join(codes)
            run([sys.executable, "-c", program], folder)
            continue
        for code in codes:
            # This test is itself under `uv run`, and cannot run the tests once more.
            script = code.replace("uv run pytest", "true").replace("uv run ", "")
            run(["bash", "-euo", "pipefail", "-c", script], folder)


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


def keys_of(section, prefix=""):
    """Each key's name in the docs, with its field. A model's and a route's keys stand alone."""
    model = section if issubclass(section, Section) else dataclass(section, frozen=True)
    for name, field in model.__pydantic_fields__.items():
        if name != "name":
            yield (key := prefix + (field.alias or name)), field
        for nested in sections_in(field.annotation) if name not in ("labels", "alerts") else ():
            yield from keys_of(nested, "" if nested is Model else f"{key}.")


def sections_in(kind):
    if isinstance(kind, type) and issubclass(kind, Section | Rule):
        yield kind
    for inner in get_args(kind):
        yield from sections_in(inner)


def documented_defaults(name):
    text = (ROOT / "docs" / name).read_text()
    tables = re.findall(r"^\| Key \| Default .*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    rows = [row.split("|") for table in tables for row in table.splitlines()]
    return {key: row[2].strip() for row in rows for key in re.findall(r"`(.+?)`", row[1])}


@pytest.mark.parametrize(("section", "name"), [(Config, "configuration.md"), (Route, "alerts.md")])
def test_every_key_has_a_row_with_its_true_default(section, name):
    fields, stated = dict(keys_of(section)), documented_defaults(name)
    assert set(stated) == set(fields)
    for key, field in fields.items():
        literal = re.fullmatch(r"`([^`]+)`", stated[key])
        assert (stated[key] == "required") == field.is_required(), key
        if field.is_required() or field.default in (None, (), {}, ""):
            assert not literal, key
        else:
            assert literal, key
            parsed = TypeAdapter(field.rebuild_annotation()).validate_python
            default = parsed(field.default) if field.validate_default else field.default
            assert parsed(tomllib.loads(f"key = {literal[1]}")["key"]) == default, key


def test_the_options_help_gives_the_true_defaults():
    helps = {name: info.help for name, (_, info) in (JUDGING | READING).items()}
    stated = {
        name: text.partition("Default: ")[2] for name, text in helps.items() if "Default: " in text
    }
    assert stated
    assert stated == {name: f"{getattr(Settings(), name)}." for name in stated}
