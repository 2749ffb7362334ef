"""What the commands that change a model share."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calwatch.cli.app import time_or_now
from calwatch.cli.opening import opened

if TYPE_CHECKING:
    from calwatch.decisions.acts import Act

Actor = Annotated[
    str | None, typer.Option("--by", help="Who acts, for the audit trail; by default your login.")
]
Reason = Annotated[str, typer.Option("--reason", "--why", help="Why, for the audit trail.")]


@contextmanager
def acting(
    config: Path,
    model: str | None,
    actor: str | None,
    reason: str,
    now: str | None,
    version: str | None = None,
) -> Iterator["Act"]:
    from calwatch.decisions.acts import Act

    at = time_or_now(now)
    with opened(config, model) as (store, settings, chosen):
        yield Act(store, settings, chosen, at, actor or getpass.getuser(), reason, version)
