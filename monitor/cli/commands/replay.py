from operator import attrgetter
from pathlib import Path
from typing import Annotated

import typer

from calwatch.cli.app import AsJson, OnlyModel, app
from calwatch.cli.deployment import Deployment
from calwatch.cli.events import print_events
from calwatch.cli.output import print_json, print_table, progress, say


@app.command()
def replay(
    deployment: Deployment,
    model: OnlyModel = None,
    scored: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each prediction as it would have been served."),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what the monitor would have done over the history. It stores and sends nothing.

    Example: calwatch replay --scored scored.parquet
    """
    from calwatch.analysis.replaying import replay_config

    settings = deployment.settings
    deployment.protect(scored, html)
    with progress("Replaying") as advance:
        result = replay_config(settings, [settings.model(model)] if model else None, advance)
    if scored:
        result.write_scored(scored)
    if html:
        from calwatch.report.documents import write_html

        write_html(result, html)
    if as_json:
        print_json(result.to_dict())
        return
    print_events(result.events, none="Nothing would have been raised or changed.")
    say()
    shown = ["predictions", "labels", "set_aside", "alarms", "promotions"]
    shown += ["raw_log_loss", "log_loss"]
    print_table(
        ["model", *(name.replace("_", " ") for name in shown)],
        ([each.name, *attrgetter(*shown)(each.totals)] for each in result.models),
    )
