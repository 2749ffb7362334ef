from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from calwatch.cli.app import AsJson, subcommands
from calwatch.cli.deployment import OneModel
from calwatch.cli.output import print_json, print_result, print_table, say
from calwatch.core.times import clock
from calwatch.errors import InputError

group = subcommands("set-aside", "List, mend and send again the rows that could not be used.")

Feed = Literal["predictions", "labels"]


@dataclass(frozen=True)
class SetAsideFilter(OneModel):
    table: Annotated[Feed | None, typer.Option(help="Only this table's rows.")] = None
    source: Annotated[str | None, typer.Option(help="Only the rows of this file or table.")] = None

    @property
    def filters(self) -> tuple[str, Feed | None, str | None]:
        return self.model.name, self.table, self.source


@group.command("list")
def list_rows(
    chosen: SetAsideFilter,
    limit: Annotated[int, typer.Option(min=1, help="Show at most this many.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Show the rows that were set aside, and why.

    Example: calwatch set-aside list --table labels
    """
    from calwatch.store import set_aside

    with chosen.read() as connection:
        total = sum(set_aside.counts(connection, *chosen.filters).values())
        rows = list(set_aside.search(connection, *chosen.filters, limit))
    if as_json:
        print_json({"total": total, "rows": [row.to_dict() for row in rows]})
    elif rows:
        shown = ([row.feed, row.source, row.line or None, row.reason] for row in rows)
        print_table(["table", "source", "line", "reason"], shown)
        say(f"\n{len(rows):,} of {total:,}. To mend them: calwatch set-aside export FILE")
    else:
        say("No rows are set aside.")


@group.command()
def export(
    file: Annotated[Path, typer.Argument(help="A .csv, .xlsx, .parquet or .jsonl file to write.")],
    chosen: SetAsideFilter,
    as_json: AsJson = False,
) -> None:
    """Write the rows to a file, to be mended and sent again.

    Example: calwatch set-aside export bad.csv --table predictions
    """
    from calwatch.ingest import resending
    from calwatch.store import set_aside

    chosen.protect(file)
    with chosen.read() as connection:
        feeds = set_aside.counts(connection, *chosen.filters)
        if len(feeds) > 1:
            raise InputError("both predictions and labels are set aside; choose with --table")
        feed: Feed = "labels" if "labels" in feeds else "predictions"
        rows = resending.export(connection, chosen.model, feed, chosen.source, file) if feeds else 0
    if as_json:
        print_json({"rows": rows})
    elif rows:
        say(f"Wrote {file} ({feed}: {rows:,}). Once it is mended:")
        say(f"  calwatch set-aside resend {file}")
    else:
        say("No rows are set aside, so nothing was written.")


@group.command()
def resend(
    chosen: OneModel,
    file: Annotated[Path, typer.Argument(help="An export, mended.")],
    as_json: AsJson = False,
) -> None:
    """Take in a mended export. The rows that now pass leave the list.

    Example: calwatch set-aside resend bad.csv
    """
    from calwatch.ingest import resending

    with chosen.store() as store:
        sent = resending.resend(store, chosen.model, file, clock())
    if as_json:
        print_json(vars(sent))
    else:
        say(f"Taken in: {sent.cleared:,}. Still set aside: {sent.still_bad:,}.")
        if sent.reason:
            say(f"The first of those: {sent.reason}")


@group.command()
def discard(
    chosen: SetAsideFilter,
    everything: Annotated[bool, typer.Option("--all", help="Those of every source.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete rows from the list for good. Should they come again, they raise no event.

    Example: calwatch set-aside discard --source inbox/test-run.csv
    """
    from calwatch.store import set_aside

    if not (chosen.table or chosen.source or everything):
        raise InputError("say which rows to discard, with --source, --table or --all")
    with chosen.store() as store, store.write(chosen.model.name) as connection:
        digests = [r.digest for r in set_aside.search(connection, *chosen.filters, None)]
        discarded = set_aside.clear(connection, chosen.model.name, digests)
    print_result(as_json, {"discarded": discarded}, f"Discarded: {discarded:,}.")
