from typing import Annotated

import typer

from calwatch.cli.app import DEFAULT_CONFIG, AsJson, ConfigPath, ModelName, Now, app, time_or_now
from calwatch.cli.telling import print_events


@app.command()
def rebuild(
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    drop_history: Annotated[
        bool, typer.Option("--drop-history", help="Give up the roll-ups of rows that are gone.")
    ] = False,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Make a model's roll-ups afresh. A cycle does so by itself unless history would be lost.

    Example: calwatch rebuild -m fraud --drop-history
    """
    from calwatch.config import load
    from calwatch.ingest.rebuilding import rebuild_on_request
    from calwatch.store import Store

    settings = load(config)
    with Store(settings.store) as store:
        chosen, at = settings.model(model), time_or_now(now)
        events = rebuild_on_request(store, settings, chosen, drop_history, at)
    print_events(events, as_json, none="Rebuilt from the stored rows; nothing was lost.")
