from pathlib import Path
from typing import Annotated

import typer

from calwatch.cli.app import AsJson, app
from calwatch.cli.deployment import Deployment
from calwatch.cli.output import print_result

Backup = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")]


@app.command()
def backup(deployment: Deployment, file: Backup, as_json: AsJson = False) -> None:
    """Write the whole store to one file. The daemon can keep running.

    Example: calwatch backup backups/calwatch-monday.db
    """
    from calwatch.store.backup import back_up

    deployment.protect(file)
    with deployment.store() as store:
        _report(back_up(store, file), f"Wrote {file}", as_json)


@app.command()
def restore(deployment: Deployment, file: Backup, as_json: AsJson = False) -> None:
    """Fill an empty store from a backup, made on SQLite or on PostgreSQL.

    Example: calwatch restore backups/calwatch-monday.db
    """
    from calwatch.store.backup import restore

    with deployment.store() as store:
        _report(restore(store, file), f"Restored {store.name}", as_json)


def _report(counts: dict[str, int], done: str, as_json: bool) -> None:
    shown = ("models", "predictions", "events", "calibrators", "certificates")
    sizes = ", ".join(f"{name}: {counts[name]:,}" for name in shown)
    print_result(as_json, {"tables": counts}, f"{done} ({sizes}).")
