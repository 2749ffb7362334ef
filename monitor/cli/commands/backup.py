from pathlib import Path
from typing import Annotated

import typer

from calwatch.cli.app import DEFAULT_CONFIG, AsJson, ConfigPath, app
from calwatch.cli.opening import opened_store
from calwatch.cli.output import print_json, say

Backup = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")]


@app.command()
def backup(file: Backup, config: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Write the whole store to one file. The daemon can keep running.

    Example: calwatch backup backups/calwatch-monday.db
    """
    from calwatch.store.backup import back_up

    with opened_store(config, output=file) as (store, _):
        _report(back_up(store, file), f"Wrote {file}", as_json)


@app.command()
def restore(file: Backup, config: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Fill an empty store from a backup, made on SQLite or on PostgreSQL.

    Example: calwatch restore backups/calwatch-monday.db
    """
    from calwatch.store.backup import restore

    with opened_store(config) as (store, _):
        _report(restore(store, file), f"Restored {store.name}", as_json)


def _report(counts: dict[str, int], done: str, as_json: bool) -> None:
    if as_json:
        print_json({"tables": counts})
    else:
        shown = ("models", "predictions", "events", "calibrators", "certificates")
        say(f"{done} ({', '.join(f'{name}: {counts[name]:,}' for name in shown)}).")
