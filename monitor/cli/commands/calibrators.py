from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calwatch.cli.acting import Actor, Reason, acting
from calwatch.cli.app import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    ModelName,
    ModelVersion,
    Now,
    OnlyModel,
    SegmentColumn,
    app,
    time_if_given,
)
from calwatch.cli.events import moment, print_events
from calwatch.cli.opening import reading_model
from calwatch.cli.output import print_json, print_table, say
from calwatch.errors import InputError

if TYPE_CHECKING:
    from calwatch.store.registry import Entry

group = typer.Typer(help="The registry: what is and was in force, and changing it by hand.")
app.add_typer(group, name="calibrators", no_args_is_help=True)

Fingerprint = Annotated[
    str | None, typer.Argument(help="Its first 8 characters will do; by default the one in force.")
]
At = Annotated[str | None, typer.Option(metavar="TIME", help="The one in force at this time.")]

_SAMPLE_SCORES = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.9)


@group.command("list")
def list_(
    config: ConfigPath = DEFAULT_CONFIG,
    model: OnlyModel = None,
    as_json: AsJson = False,
) -> None:
    """List every calibrator that has been in force, oldest first.

    Example: calwatch calibrators list -m fraud
    """
    from calwatch.config import load
    from calwatch.store import Store, registry

    settings = load(config)
    names = [settings.model(model).name] if model else settings.models
    with Store(settings.store) as store, store.read() as connection:
        entries = [entry for name in names for entry in registry.entries(connection, name)]
    latest = {(entry.model, entry.version): entry for entry in entries}
    listed = [(entry, latest[entry.model, entry.version] is entry) for entry in entries]
    if as_json:
        print_json({"calibrators": [e.to_dict() | {"in_force": flag} for e, flag in listed]})
        return
    rows = (
        [
            f"{entry.model} {entry.version}".strip(),
            moment(entry.since),
            entry.calibrator.fingerprint()[:12] + " *" * in_force,
            entry.origin if entry.actor == "calwatch" else f"{entry.origin} by {entry.actor}",
            entry.calibrator.describe(),
        ]
        for entry, in_force in listed
    )
    print_table(["model", "since", "fingerprint", "origin", "calibrator"], rows)
    say("* in force")


@group.command()
def show(
    fingerprint: Fingerprint = None,
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    version: ModelVersion = None,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """Show a calibrator: what it does, and who put it in force and why.

    Example: calwatch calibrators show -m fraud --at 2026-03-01T12:00
    """
    entry = _find(config, model, version, fingerprint, at)
    calibrator = entry.calibrator
    if as_json:
        print_json(entry.to_dict() | entry.versioned().to_dict())
        return
    for key, value in entry.to_dict().items():
        if value:
            say(f"{key:12} {value}")
    say()
    print_table(
        ["score", *map(str, _SAMPLE_SCORES)],
        [["probability", *calibrator.predict_proba(_SAMPLE_SCORES).tolist()]],
    )
    if calibrator.offsets:
        say()
        rows = (
            [column, value or "(missing)", offset]
            for column, by_value in calibrator.offsets.items()
            for value, offset in by_value.items()
        )
        print_table(["column", "value", "added log-odds"], rows)


@group.command()
def export(
    fingerprint: Fingerprint = None,
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    version: ModelVersion = None,
    at: At = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, standard output.")
    ] = None,
    sql: Annotated[bool, typer.Option("--sql", help="As a SQL expression, not JSON.")] = False,
    score: Annotated[str, typer.Option(help="With --sql, the score's column.")] = "score",
    dialect: Annotated[
        str | None,
        typer.Option(help="As SQL for postgresql, duckdb, trino, sqlite, mysql or mariadb."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a calibrator as JSON, or as a SQL expression for scoring in a warehouse.

    Example: calwatch calibrators export -m fraud -o fraud.json
    """
    from calwatch.calibrators import dumps, to_sql
    from calwatch.core.atomic import write_text

    entry = _find(config, model, version, fingerprint, at, output)
    document = entry.versioned()
    sql = sql or dialect is not None
    text = to_sql(entry.calibrator, score, dialect or "standard") + "\n" if sql else dumps(document)
    if output:
        write_text(output, text)
    if as_json:
        print_json({"sql": text} if sql else document.to_dict())
    elif not output:
        print(text, end="")


@group.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="calwatch's JSON or probcal's.")],
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    version: ModelVersion = None,
    segment_column: SegmentColumn = None,
    by: Actor = None,
    reason: Reason = "",
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Put a calibrator of your own in force. Later repairs build on it.

    Example: calwatch calibrators import v7.json -m fraud --model-version v7
    """
    from calwatch.calibrators import read

    given = read(file, segment_column=segment_column)
    with acting(config, model, by, reason, now, version or given.model_version) as act:
        print_events(act.put_in_force(given.calibrator), as_json, none="It is in force already.")


@group.command()
def shift(
    from_rate: Annotated[
        float | None, typer.Option("--from", "--from-rate", help="The base rate it was fitted at.")
    ] = None,
    to_rate: Annotated[
        float | None, typer.Option("--to", "--to-rate", help="The true base rate.")
    ] = None,
    offset: Annotated[float | None, typer.Option(help="Or the log-odds to add.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    version: ModelVersion = None,
    by: Actor = None,
    reason: Reason = "",
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Apply a prior shift that you know of, such as training on rebalanced data.

    Example: calwatch calibrators shift -m fraud --from 0.5 --to 0.05
    """
    from calwatch.calibrators import prior_shift

    if offset is None and from_rate is not None and to_rate is not None:
        if not (0 < from_rate < 1 and 0 < to_rate < 1):
            raise InputError("--from and --to are base rates: give each between 0 and 1")
        offset = prior_shift(from_rate, to_rate)
    elif offset is None or from_rate is not None or to_rate is not None:
        raise InputError("give either --from and --to, or --offset")
    with acting(config, model, by, reason, now, version) as act:
        print_events(act.shift(offset), as_json)


@group.command()
def approve(
    fingerprint: Annotated[str, typer.Argument(help="The challenger's, as `status` shows it.")],
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    version: ModelVersion = None,
    by: Actor = None,
    reason: Reason = "",
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Promote the challenger that waits. It is refused if another has replaced it.

    Example: calwatch calibrators approve 3f9a61c2 -m fraud --reason "model committee"
    """
    with acting(config, model, by, reason, now, version) as act:
        print_events(act.approve(fingerprint), as_json)


@group.command()
def rollback(
    fingerprint: Annotated[
        str | None, typer.Argument(help="The one to return to; by default the previous.")
    ] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    version: ModelVersion = None,
    by: Actor = None,
    reason: Reason = "",
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Return to an earlier calibrator, and hold repairs until `resume`.

    Example: calwatch calibrators rollback -m fraud --reason "the labels were wrong"
    """
    with acting(config, model, by, reason, now, version) as act:
        print_events(act.roll_back(fingerprint), as_json)


def _find(
    config: Path,
    model: str | None,
    version: str | None,
    fingerprint: str | None,
    at: str | None,
    output: Path | None = None,
) -> "Entry":
    from calwatch.store import registry

    with reading_model(config, model, output) as (connection, chosen):
        name = chosen.name
        if fingerprint:
            entries = reversed(registry.entries(connection, name, version))
            entry = next((e for e in entries if registry.names(fingerprint, e.calibrator)), None)
        else:
            entry = registry.in_force(connection, name, version, time_if_given(at))
    if entry is None:
        asked = f" {fingerprint}" if fingerprint else f" in force{f' at {at}' if at else ''}"
        raise InputError(f"{name} has no calibrator{asked}; see `calwatch calibrators list`")
    return entry
