"""Reading calwatch.toml."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from calwatch.config.alerts import Route
from calwatch.config.model import ColumnName, Exclusion, Limits, Maturity, Model, Money
from calwatch.config.service import Config
from calwatch.config.sources import Database, Files, Warehouse
from calwatch.config.values import Section
from calwatch.errors import ConfigError

__all__ = ["Config", "Database", "Files", "Model", "Route", "load", "parse"]

_SECTIONS: Mapping[str | int, type[Section]] = {
    "alerts": Route,
    "exclude": Exclusion,
    "labels": Database,
    "limits": Limits,
    "maturity": Maturity,
    "money": Money,
    "predictions": Database,
    "warehouse": Warehouse,
}


def load(path: str | Path) -> Config:
    path = Path(path)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        remedy = "name a config with --config, or have `calwatch init` propose one"
        raise ConfigError(f"{path}: {error.strerror}; {remedy}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
    return parse(document, path.absolute().parent, str(path))


def parse(document: Mapping[str, Any], folder: Path = Path(), name: str = "settings") -> Config:
    try:
        return Config.model_validate(document, context={"folder": folder})
    except ValidationError as invalid:
        # pydantic's own message quotes the input, which may be a secret.
        faults = [f"{name}: {_explain(error)}" for error in invalid.errors()]
        raise ConfigError("\n".join(faults)) from None


def _explain(error: ErrorDetails) -> str:
    place = error["loc"]
    if place[-1:] == ("[key]",):
        place, problem = place[:-1], _unknown(place[-2], list(get_args(ColumnName)))
    elif error["type"] == "extra_forbidden":
        problem = _unknown(place[-1], _keys_at(place[:-1]))
    elif error["type"] == "missing" and place[-1] == "maturity":
        problem = 'is required: how long a label may take to arrive, such as maturity = "90d"'
    elif error["type"] == "missing":
        problem = "is required"
    else:
        problem = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return f"{'.'.join(map(str, place))}: {problem}" if place else problem


def _keys_at(place: tuple[str | int, ...]) -> list[str]:
    names = [part for part in place if isinstance(part, str)]
    if not names:
        section: type[Section] = Config
    else:
        section = Model if names[:-1] == ["models"] else _SECTIONS[names[-1]]
    return [field.alias or key for key, field in section.model_fields.items() if key != "name"]


def _unknown(key: str | int, known: list[str]) -> str:
    nearest = difflib.get_close_matches(str(key), known, n=1, cutoff=0)[0]
    return f"unknown key; the nearest known one is `{nearest}`"
