from pathlib import Path
from typing import Annotated, Literal

import typer

from calwatch.cli.app import DEFAULT_CONFIG, AsJson, ConfigPath, ModelName, app
from calwatch.cli.opening import opened
from calwatch.cli.output import print_json, print_table, say
from calwatch.core.times import clock
from calwatch.errors import InputError

commands = typer.Typer(
    help="List, mend and send again the rows that could not be used.", no_args_is_help=True
)
app.add_typer(commands, name="set-aside")

Feed = Annotated[
    Literal["predictions", "labels"] | None, typer.Option("--table", help="Only this table's rows.")
]
Source = Annotated[str | None, typer.Option(help="Only the rows of this file or table.")]


@commands.command("list")
def list_rows(
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    table: Feed = None,
    source: Source = None,
    limit: Annotated[int, typer.Option(min=1, help="Show at most this many.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Show the rows that were set aside, and why.

    Example: calwatch set-aside list --table labels
    """
    from calwatch.store import set_aside

    with opened(config, model) as (store, _, chosen), store.read() as connection:
        total = sum(set_aside.counts(connection, chosen.name, table, source).values())
        rows = list(set_aside.search(connection, chosen.name, table, source, limit))
    if as_json:
        print_json({"total": total, "rows": [row.to_dict() for row in rows]})
    elif rows:
        shown = ([row.feed, row.source, row.line or None, row.reason] for row in rows)
        print_table(["table", "source", "line", "reason"], shown)
        say(f"\n{len(rows):,} of {total:,}. To mend them: calwatch set-aside export FILE")
    else:
        say("No rows are set aside.")


@commands.command()
def export(
    file: Annotated[Path, typer.Argument(help="A .csv, .xlsx, .parquet or .jsonl file to write.")],
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    table: Feed = None,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """Write the rows to a file, to be mended and sent again.

    Example: calwatch set-aside export bad.csv --table predictions
    """
    from calwatch.ingest import resending
    from calwatch.store import set_aside

    with opened(config, model, file) as (store, _, chosen), store.read() as connection:
        feeds = set_aside.counts(connection, chosen.name, table, source)
        if len(feeds) > 1:
            raise InputError("both predictions and labels are set aside; choose with --table")
        feed: Literal["predictions", "labels"] = "labels" if "labels" in feeds else "predictions"
        rows = resending.export(connection, chosen, feed, source, file) if feeds else 0
    if as_json:
        print_json({"rows": rows})
    elif rows:
        say(f"Wrote {file} ({feed}: {rows:,}). Once it is mended:")
        say(f"  calwatch set-aside resend {file}")
    else:
        say("No rows are set aside, so nothing was written.")


@commands.command()
def resend(
    file: Annotated[Path, typer.Argument(help="An export, mended.")],
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    as_json: AsJson = False,
) -> None:
    """Take in a mended export. The rows that now pass leave the list.

    Example: calwatch set-aside resend bad.csv
    """
    from calwatch.ingest import resending

    with opened(config, model) as (store, _, chosen):
        sent = resending.resend(store, chosen, file, clock())
    if as_json:
        print_json(vars(sent))
    else:
        say(f"Taken in: {sent.cleared:,}. Still set aside: {sent.still_bad:,}.")
        if sent.reason:
            say(f"The first of those: {sent.reason}")


@commands.command()
def discard(
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    table: Feed = None,
    source: Source = None,
    everything: Annotated[bool, typer.Option("--all", help="Those of every source.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete rows from the list for good. Should they come again, they raise no event.

    Example: calwatch set-aside discard --source inbox/test-run.csv
    """
    from calwatch.store import set_aside

    if not (table or source or everything):
        raise InputError("say which rows to discard, with --source, --table or --all")
    with opened(config, model) as (store, _, chosen), store.write(chosen.name) as connection:
        digests = [r.digest for r in set_aside.search(connection, chosen.name, table, source, None)]
        discarded = set_aside.clear(connection, chosen.name, digests)
    if as_json:
        print_json({"discarded": discarded})
    else:
        say(f"Discarded: {discarded:,}.")
