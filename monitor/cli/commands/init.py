import sys
from typing import Annotated

import typer

from calwatch.cli import table_options as opt
from calwatch.cli.app import DEFAULT_CONFIG, AsJson, ConfigPath, app
from calwatch.cli.output import print_json


@app.command()
@opt.taking(*opt.READING)
def init(
    predictions: opt.Predictions,
    labels: opt.Labels = None,
    model: Annotated[str, typer.Option("--model", "-m", help="A name for the model.")] = "model",
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    **options: object,
) -> None:
    """Propose a config from the data: print it, and write it unless there is one already.

    \b
    Examples:
      calwatch init predictions.csv labels.csv --model loans
      calwatch init export.xlsx --column score=PD --config loans.toml
    """
    from calwatch.analysis.init import propose
    from calwatch.core.atomic import write_text

    text = propose(predictions, labels, model=model, folder=config.parent, **opt.settings(options))
    if written := not config.exists():
        write_text(config, text)
    if as_json:
        print_json({"config": text, "written": str(config) if written else None})
        return
    print(text, end="")
    which = "" if config == DEFAULT_CONFIG else f" --config {config}"
    done = f"Wrote {config}. Read it over, then try `calwatch replay{which}`."
    print("\n" + (done if written else f"{config} exists, and is unchanged."), file=sys.stderr)
