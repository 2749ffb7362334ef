from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from calwatch.cli import certificate_options as beside
from calwatch.cli.app import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    ModelName,
    ModelVersion,
    Now,
    SegmentColumn,
    app,
    time_or_now,
)
from calwatch.cli.opening import opened, reading_model
from calwatch.cli.output import print_json, say
from calwatch.cli.overwriting import refuse_overwriting
from calwatch.errors import InputError

group = typer.Typer(help="The ledger of counterfactual plans, and what recalibration does to them.")
app.add_typer(group, name="certificates", no_args_is_help=True)


def _file(*names: str, help: str) -> Any:
    return typer.Option(*names, metavar="FILE", help=help)


Statuses = Annotated[
    list[str] | None,
    typer.Option(
        "--status", metavar="S", help="Only these: valid, at_risk, invalid, reopened, unverifiable."
    ),
]
Limit = Annotated[
    int | None, typer.Option(min=0, help="Show at most this many; by default 20, or all in JSON.")
]
Export = Annotated[
    Path | None, _file(help="Write the affected, and what to re-solve for: .csv, .json, .xlsx.")
]


@group.command()
def add(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(help="treecf's JSON, or a table of plans.")],
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    subject: beside.Subject = None,
    segment: beside.Segment = None,
    version: beside.Version = None,
    expires: beside.Expires = None,
    target: beside.Target = None,
    buffer: beside.Buffer = None,
    side_table: beside.SideTable = None,
    encoding: beside.Encoding = None,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Keep certificates and judge them. Adding one again amends what is given beside it.

    Example: calwatch certificates add plans.jsonl --expires 90d

    Example: calwatch certificates add batch.json --target 0 0.02 --buffer 0.3
    """
    from calwatch.certificates import intake
    from calwatch.certificates.provenance import NOTES
    from calwatch.certificates.storeless import nothing_usable
    from calwatch.cli import verdicts

    with opened(config, model) as (store, _, chosen):
        with store.read() as connection:
            columns = intake.columns_of(connection, chosen)
        found = beside.records(context, files, columns, chosen.reading)
        added = intake.add_by_block(store, chosen, found, time_or_now(now))
    if added.refused and not (added.new or added.amended or added.repeated):
        raise nothing_usable(added.refusals, added.refused)
    if as_json:
        print_json(added.to_dict())
        return
    taken = {"added": added.new, "amended": added.amended, "already kept": added.repeated}
    judged = f": {verdicts.spell_counts(added.by_status)}" if added.counts else ""
    say(f"{verdicts.spell_counts(taken) or 'No certificates were found'}{judged}.")
    for provenance, note in NOTES.items():
        if count := added.provenance[provenance]:
            say(f"For {count:,} of them, {note}.", style="yellow")
    verdicts.print_refusals(added.refusals, added.refused)


@group.command()
def check(
    context: typer.Context,
    files: Annotated[list[Path] | None, typer.Argument(help="By default, the ledger.")] = None,
    calibrator: Annotated[
        Path | None, _file(help="calwatch's JSON or probcal's; by default the one in force.")
    ] = None,
    segment_column: SegmentColumn = None,
    made_by: Annotated[
        list[Path] | None, _file(help="A calibrator that made some of them.")
    ] = None,
    masterscale: Annotated[
        str | None, typer.Option(metavar="A=0.01,B=1", help="Grades' upper bounds, or a JSON file.")
    ] = None,
    status: Statuses = None,
    limit: Limit = None,
    export: Export = None,
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    subject: beside.Subject = None,
    segment: beside.Segment = None,
    version: beside.Version = None,
    expires: beside.Expires = None,
    target: beside.Target = None,
    buffer: beside.Buffer = None,
    side_table: beside.SideTable = None,
    encoding: beside.Encoding = None,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Judge certificates under a calibrator. Nothing is stored.

    With files and --calibrator, no config or store is needed.

    Example: calwatch certificates check plans.jsonl --calibrator new.json

    Example: calwatch certificates check --calibrator new.json --export affected.csv
    """
    from calwatch.calibrators import read
    from calwatch.certificates import storeless
    from calwatch.certificates.checking import Checker
    from calwatch.certificates.columns import ServingCalibrators
    from calwatch.certificates.provenance import KnownCalibrators
    from calwatch.certificates.records import NOTHING
    from calwatch.cli import verdicts
    from calwatch.tables import Reading

    listing = verdicts.Listing.of(status, limit, export, as_json)
    grades = Path(masterscale) if masterscale else None
    refuse_overwriting([export], [*(files or ()), *(made_by or ()), calibrator, side_table, grades])
    candidate = read(calibrator, segment_column=segment_column) if calibrator else None
    makers = [read(path, segment_column=segment_column).calibrator for path in made_by or ()]
    scale = beside.masterscale(masterscale) if masterscale else None
    if files and candidate:
        serving = ServingCalibrators.only(candidate.calibrator, candidate.model_version)
        checker, reading = (
            Checker(serving, KnownCalibrators([candidate.calibrator, *makers])),
            Reading(),
        )
        columns = tuple(candidate.calibrator.offsets)
    else:
        from calwatch.certificates import intake, lookup, versions

        if not files and (side_table or beside.given(context) is not NOTHING):
            raise InputError(
                "those options describe the certificates in a file; name one, or amend "
                "stored certificates by giving them to `calwatch certificates add` again"
            )
        name = model or (candidate.model if candidate else None)
        with reading_model(config, name, output=export) as (connection, chosen):
            serving = versions.previewed(connection, chosen, candidate)
            checker = lookup.checker(connection, chosen, serving, *makers)
            if not files:
                checker = replace(checker, masterscale=scale or checker.masterscale)
                listing.show_ledger(connection, chosen.name, checker, time_or_now(now), worst=True)
                return
            checker = replace(checker, serving=versions.for_arrivals(connection, chosen))
            columns, reading = intake.columns_of(connection, chosen), chosen.reading
    checker = replace(checker, masterscale=scale or checker.masterscale)
    listing.show(storeless.check(beside.records(context, files, columns, reading), checker))


@group.command("list")
def list_(
    status: Statuses = None,
    limit: Limit = None,
    export: Export = None,
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """List the live certificates and their verdicts, oldest first.

    Example: calwatch certificates list --status invalid --export affected.csv
    """
    from calwatch.certificates import lookup
    from calwatch.cli import verdicts

    listing = verdicts.Listing.of(status, limit, export, as_json)
    with reading_model(config, model, output=export) as (connection, chosen):
        checker = lookup.checker(connection, chosen)
        listing.show_ledger(connection, chosen.name, checker, time_or_now(now))


@group.command()
def show(
    subject: Annotated[str, typer.Argument(help="A subject's id, or a certificate's.")],
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Show a subject's certificates with every verdict they had; in JSON, the originals too.

    Example: calwatch certificates show customer-1042
    """
    from calwatch.certificates import lookup
    from calwatch.cli import verdicts

    with reading_model(config, model) as (connection, chosen):
        found = lookup.find(connection, chosen, subject, time_or_now(now))
    if not found:
        raise InputError(
            f"{chosen.name} has no certificate for {subject!r}; see `certificates list`"
        )
    if as_json:
        print_json({"certificates": [each.to_dict() for each in found]})
        return
    for each in found:
        verdicts.print_found(each)


@group.command()
def advise(
    share: Annotated[float, typer.Option(help="The share of plans to keep valid.")] = 0.95,
    lifetime: Annotated[str, typer.Option("--for", metavar="90d", help="For how long.")] = "90d",
    target: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LO HI", help="By default, the targets of the live plans."),
    ] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Learn from a replay of the data, not the registry.")
    ] = False,
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    version: ModelVersion = None,
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Find the buffer_logit that would have kept plans valid through past recalibrations.

    Example: calwatch certificates advise --share 0.95 --for 90d
    """
    from calwatch.analysis import advising
    from calwatch.cli import verdicts
    from calwatch.core.times import duration

    try:
        length = duration(lifetime)
    except ValueError as error:
        raise InputError(f"--for: {error}") from None
    if not 0 < share <= 1 or length <= 0:
        raise InputError("--share must be above 0 and at most 1, as 0.95 is; --for above 0")
    with reading_model(config, model) as (connection, chosen):
        aims = advising.aims_of(connection, chosen, target, time_or_now(now))
        past = advising.registered(connection, chosen, version, time_or_now(now))
    if replay:
        past = advising.replayed(chosen, version)
    advice = advising.advise(past, aims, share, length)
    if as_json:
        print_json(advice.to_dict())
    else:
        verdicts.print_advice(advice)
