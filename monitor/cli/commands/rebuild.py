from typing import Annotated

import typer

from calwatch.cli.app import AsJson, Now, app, time_or_now
from calwatch.cli.deployment import OneModel
from calwatch.cli.events import print_events


@app.command()
def rebuild(
    chosen: OneModel,
    drop_history: Annotated[
        bool, typer.Option("--drop-history", help="Give up the roll-ups of rows that are gone.")
    ] = False,
    reread: Annotated[
        bool, typer.Option("--reread", help="Have the next cycle read every file and table again.")
    ] = False,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Make a model's roll-ups afresh. A cycle does so by itself unless history would be lost.

    Example: calwatch rebuild -m fraud --drop-history
    """
    from calwatch.ingest.rebuilding import rebuild_on_request

    at = time_or_now(now)
    with chosen.store() as store:
        events = rebuild_on_request(store, chosen.settings, chosen.model, drop_history, reread, at)
    print_events(events, as_json, none="Rebuilt from the stored rows; nothing was lost.")
