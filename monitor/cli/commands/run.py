from typing import Annotated

import typer

from calwatch.cli.app import DEFAULT_CONFIG, AsJson, ConfigPath, Now, app, time_or_now
from calwatch.cli.output import print_json
from calwatch.cli.telling import print_events
from calwatch.errors import CalwatchError


@app.command()
def run(
    config: ConfigPath = DEFAULT_CONFIG,
    once: Annotated[bool, typer.Option("--once", help="Run one cycle and exit.")] = False,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Run the daemon, or one cycle of it."""
    from calwatch.config import load
    from calwatch.cycle import run_cycle
    from calwatch.store import Store

    settings = load(config)
    with Store(settings.store) as store:
        cycle = run_cycle(store, settings, time_or_now(now))
    if as_json:
        events = [event.to_dict() for event in cycle.events]
        print_json({"events": events, "seconds": cycle.seconds, "failures": cycle.failures})
    else:
        print_events(cycle.events, none="Nothing new.")
    if cycle.failures:
        raise CalwatchError("\n".join(f"{name}: {why}" for name, why in cycle.failures.items()))
