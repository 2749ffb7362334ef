"""The config and its store, for the commands that are about one model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from calwatch.cli.overwriting import inputs_of, refuse_overwriting

if TYPE_CHECKING:
    from calwatch.config import Config, Model
    from calwatch.store import Store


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
