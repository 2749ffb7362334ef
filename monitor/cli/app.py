"""The Typer application, and the options that its commands share."""

from pathlib import Path
from typing import Annotated

import typer

from calwatch.core.times import clock, instant
from calwatch.errors import InputError

app = typer.Typer(
    help="Keep a deployed classifier's probabilities true. New here? Try `calwatch demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

DEFAULT_CONFIG = Path("calwatch.toml")

ConfigPath = Annotated[Path, typer.Option("--config", "-c", help="The configuration file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
ModelName = Annotated[
    str | None, typer.Option("--model", "-m", help="The model; needed if there are several.")
]
OnlyModel = Annotated[str | None, typer.Option("--model", "-m", help="Only this model.")]
ModelVersion = Annotated[
    str | None,
    typer.Option("--model-version", help="The model's version; by default the current one."),
]
SegmentColumn = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of a probcal file's segments.")
]
Now = Annotated[
    str | None, typer.Option("--now", metavar="TIME", help="Act as if it were this ISO 8601 time.")
]


def time_or_now(text: str | None) -> int:
    try:
        return clock() if text is None else instant(text)
    except ValueError as error:
        raise InputError(str(error)) from None


def time_if_given(text: str | None) -> int | None:
    return time_or_now(text) if text else None
