from pathlib import Path
from typing import Annotated

import typer

from calwatch.cli.app import DEFAULT_CONFIG, AsJson, ConfigPath, Now, OnlyModel, app, time_or_now
from calwatch.cli.output import print_json, say
from calwatch.cli.overwriting import inputs_of, refuse_overwriting


@app.command()
def report(
    config: ConfigPath = DEFAULT_CONFIG,
    model: OnlyModel = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", "--html", metavar="FILE", help="Where to write it.")
    ] = Path("calwatch-report.html"),
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Write what the monitor knows as one self-contained HTML file. It works beside the daemon.

    \b
    Examples:
      calwatch report
      calwatch report --model fraud -o fraud-2026-q1.html
    """
    from calwatch.config import load
    from calwatch.report import stored
    from calwatch.report.documents import write_html
    from calwatch.store import Store

    settings, at = load(config), time_or_now(now)
    refuse_overwriting([output], inputs_of(config, settings))
    chosen = [settings.model(model)] if model or not settings.models else settings.models.values()
    with Store(settings.store) as store, store.read() as connection:
        views = [stored.load(connection, settings, each, at) for each in chosen]
        write_html(views, output)
        headlines = {view.model.name: view.headline for view in views}
    if as_json:
        print_json({"report": str(output), "models": headlines})
        return
    for name, headline in headlines.items():
        say(f"{name}: {headline}")
    say(f"Wrote {output}.")
