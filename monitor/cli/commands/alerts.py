from typing import Annotated

import typer

from calwatch.cli.app import AsJson, subcommands
from calwatch.cli.deployment import Deployment
from calwatch.cli.events import moment
from calwatch.cli.output import print_json, print_result, print_table, say
from calwatch.core.times import clock
from calwatch.errors import CalwatchError, ConfigError, InputError

group = subcommands("alerts", "Try the alert routes, and see what waits for them.")


@group.command("test")
def try_(deployment: Deployment, as_json: AsJson = False) -> None:
    """Send a test message down each route. It fails if any receiver does not take it.

    Example: calwatch alerts test
    """
    from calwatch.service.alerts.dispatcher import dispatchers
    from calwatch.service.alerts.rounds import try_routes
    from calwatch.service.logs import hide_secrets

    config, settings = deployment.config, deployment.settings
    if not settings.alerts:
        raise ConfigError(f'{config}: it has no route; add [[alerts]] with webhook = "https://..."')
    hide_secrets(settings)
    errors = try_routes(settings, dispatchers(settings), clock())
    if as_json:
        routes = [{"route": name, "ok": not why, "error": why} for name, why in errors.items()]
        print_json({"routes": routes})
    else:
        print_table(["route", "result"], ([n, why or "delivered"] for n, why in errors.items()))
    if failed := [f"{name}: {why}" for name, why in errors.items() if why]:
        raise CalwatchError(f"{config}: check these routes\n" + "\n".join(failed))


@group.command("list")
def list_(deployment: Deployment, as_json: AsJson = False) -> None:
    """List the alerts that no receiver has taken yet, with the latest reason.

    Example: calwatch alerts list
    """
    from calwatch.store import outbox

    with deployment.read() as connection:
        waiting = [(deployment.settings.route_name(a.route), a) for a in outbox.waiting(connection)]
    if as_json:
        alerts = [
            {"route": name, "attempts": a.attempts, "error": a.error, "event": a.event.to_dict()}
            for name, a in waiting
        ]
        print_json({"alerts": alerts})
    elif waiting:
        rows = (
            [name, event.id, moment(event.time), event.model, event.kind, a.attempts, a.error]
            for name, a in waiting
            for event in [a.event]
        )
        print_table(["route", "event", "time", "model", "kind", "attempts", "error"], rows)
    else:
        say("No alerts are waiting.")


@group.command()
def drop(
    deployment: Deployment,
    route: Annotated[str, typer.Argument(help="As `alerts list` names it.")],
    event: Annotated[str | None, typer.Argument(help="An event's id; by default all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give up on alerts that wait for a route. Their events stay in the audit trail.

    Example: calwatch alerts drop webhook-1 4be1c6a07f3d92e85a10
    """
    from calwatch.store import outbox

    settings = deployment.settings
    with deployment.store() as store, store.write("outbox:") as connection:
        queued = [a for a in outbox.waiting(connection) if settings.route_name(a.route) == route]
        chosen = [alert for alert in queued if event in (None, alert.event.id)]
        if not chosen:
            raise InputError(f"no such alert waits for {route}; see `calwatch alerts list`")
        for alert in chosen:
            outbox.remove(connection, alert.route, alert.event.id)
    print_result(as_json, {"dropped": len(chosen)}, f"Alerts dropped: {len(chosen):,}.")
