"""Opening the config and its store, for the commands that need them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from calwatch.cli.overwriting import inputs_of, refuse_overwriting

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from calwatch.config import Config, Model
    from calwatch.store import Store


@contextmanager
def opened_store(config: Path, output: Path | None = None) -> Iterator[tuple["Store", "Config"]]:
    """The store, once it is sure that `output` would overwrite none of the config's files."""
    from calwatch.config import load
    from calwatch.store import Store

    settings = load(config)
    if output:
        refuse_overwriting([output], inputs_of(config, settings))
    with Store(settings.store) as store:
        yield store, settings


@contextmanager
def opened(
    config: Path, model: str | None, output: Path | None = None
) -> Iterator[tuple["Store", "Config", "Model"]]:
    """The name and the output are checked first, so that a mistyped one creates no store."""
    from calwatch.config import load
    from calwatch.store import Store

    settings = load(config)
    chosen = settings.model(model)
    refuse_overwriting([output], inputs_of(config, settings))
    with Store(settings.store) as store:
        yield store, settings, chosen


@contextmanager
def reading_model(
    config: Path, model: str | None, output: Path | None = None
) -> Iterator[tuple["Connection", "Model"]]:
    with opened(config, model, output) as (store, _, chosen), store.read() as connection:
        yield connection, chosen
