import signal
import sys
from typing import Annotated

import typer

from calwatch.cli.app import AsJson, Now, app, time_if_given
from calwatch.cli.deployment import Deployment
from calwatch.cli.events import print_events
from calwatch.cli.output import print_json, say
from calwatch.core.times import Instant
from calwatch.errors import CalwatchError, InputError

Listen = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="By default `listen` in the config, or 127.0.0.1:9470."),
]


@app.command()
def run(
    deployment: Deployment,
    listen: Listen = None,
    once: Annotated[bool, typer.Option("--once", help="Run one cycle and exit.")] = False,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Run the daemon: cycles, alerts, metrics, pages and the HTTP API.

    Writing over HTTP needs CALWATCH_TOKEN in the environment. Once it or CALWATCH_READ_TOKEN is
    set, reading needs one of them.

    Example: calwatch run --listen 127.0.0.1:9470

    Example: calwatch run --once --now 2026-03-01 --json
    """
    if once and listen:
        raise InputError("--once serves nothing; drop either it or --listen")
    if not once and (now or as_json):
        raise InputError("--now and --json are for a single cycle; add --once")
    if once:
        _run_once(deployment, time_if_given(now), as_json)
    else:
        _run_daemon(deployment, listen)


def _run_daemon(deployment: Deployment, listen: str | None) -> None:
    from calwatch.service.memory import configure_allocators

    configure_allocators()
    # The imports take a second, and a stop that comes during them is a clean one too.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    try:
        from calwatch.service.daemon import serve

        serve(deployment.settings, listen)
    finally:
        signal.signal(signal.SIGTERM, before)


def _run_once(deployment: Deployment, now: Instant | None, as_json: bool) -> None:
    from calwatch.cycle import run_cycle
    from calwatch.service import logs
    from calwatch.service.alerts.dispatcher import dispatchers
    from calwatch.service.alerts.rounds import deliver_once

    settings = deployment.settings
    logs.hide_secrets(settings)
    routes = dispatchers(settings)
    with logs.to_stderr("WARNING"), deployment.store() as store:
        cycle = run_cycle(store, settings, now)
        waiting = deliver_once(store, settings, routes)
    failures = {name: logs.scrub(why) for name, why in cycle.failures.items()}
    if as_json:
        events = [event.to_dict() for event in cycle.events]
        more = {"failures": failures, "alerts_waiting": waiting}
        print_json({"events": events, "seconds": cycle.seconds, **more})
    else:
        print_events(cycle.events, none="Nothing new.")
        if waiting:
            say(f"Alerts still to be delivered: {waiting:,}; see `calwatch alerts list`.")
    if failures:
        raise CalwatchError("\n".join(f"{name}: {why}" for name, why in failures.items()))
