from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calwatch.cli import table_options as opt
from calwatch.cli.app import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    ModelName,
    SegmentColumn,
    app,
    time_if_given,
)
from calwatch.cli.output import print_json, say
from calwatch.cli.overwriting import inputs_of, refuse_overwriting
from calwatch.core.wording import count
from calwatch.errors import InputError

if TYPE_CHECKING:
    from calwatch.analysis.applying import Applied, Choice
    from calwatch.calibrators import Versioned
    from calwatch.config import Config, Model


@app.command()
@opt.taking("columns", "score_scale", "sheet", "encoding")
def apply(
    file: Annotated[Path, typer.Argument(help="A table with a score column.")],
    out: Annotated[Path, typer.Option("--out", "--output", "-o", help="The table to write.")],
    model: ModelName = None,
    calibrator: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this one; no config is needed.")
    ] = None,
    segment_column: SegmentColumn = None,
    version: Annotated[
        str | None,
        typer.Option("--model-version", help="Of rows that name none; by default the current."),
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Use what was in force at this time.")
    ] = None,
    name: Annotated[str, typer.Option("--as", help="The new column's name.")] = "probability",
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
    **options: object,
) -> None:
    """Add calibrated probabilities to a table, each row by its own version and segment.

    Example: calwatch apply today.csv --model fraud -o calibrated.csv

    Example: calwatch apply today.parquet --calibrator fraud.json -o calibrated.parquet
    """
    from calwatch.analysis import applying
    from calwatch.calibrators import read
    from calwatch.config import arguments, load
    from calwatch.config.settings import Settings

    refuse_overwriting([out], [file, calibrator])
    given = arguments(Settings, "apply", opt.settings(options))
    reading = given.reading
    if model or not calibrator:
        settings = load(config)
        refuse_overwriting([out], inputs_of(config, settings))
        own = settings.model(model).reading
        reading = replace(own, **given.model_dump(exclude_unset=True))
        reading = replace(reading, columns={**own.columns, **given.columns})
    if calibrator:
        if at:
            raise InputError("--at looks in the registry, so it cannot go with --calibrator")
        choice = _of_file(read(calibrator, segment_column=segment_column), calibrator, version)
    else:
        choice = _in_force(settings, settings.model(model), version, at)
    applied = applying.apply(file, out, choice, reading, name)
    notes = _notes(applied, choice, from_registry=not calibrator)
    if as_json:
        used = {v: choice.of(v) for v in applied.by_version}
        versions = [
            {"version": v or None, "rows": n, "calibrator": (c := used[v]) and c.fingerprint()}
            for v, n in applied.by_version.items()
        ]
        counts = {"rows": applied.rows, "unreadable": applied.unreadable}
        print_json({**counts, "versions": versions, "notes": notes})
        return
    say(f"Wrote {count(applied.rows, 'row')} to {out}, with the column {name}.")
    for note in notes:
        say(note, style="yellow")


def _of_file(found: "Versioned", path: Path, version: str | None) -> "Choice":
    from calwatch.analysis.applying import Choice

    if found.model_version is None:
        return Choice({}, found.calibrator)
    if version not in (None, found.model_version):
        raise InputError(f"{path}: it is for the version {found.model_version!r}, not {version!r}")
    return Choice(dict.fromkeys(("", found.model_version), found.calibrator))


def _in_force(settings: "Config", model: "Model", version: str | None, at: str | None) -> "Choice":
    from calwatch.analysis.applying import Choice
    from calwatch.engine.calibrator import Calibrator
    from calwatch.store import Store, registry

    when = time_if_given(at)
    with Store(settings.store) as store, store.read() as connection:
        entries = registry.entries(connection, model.name)
        current = registry.current_version(connection, model.name, when)
    if not entries:
        if model.calibrator is None:
            return Choice({}, Calibrator())
        configured = _of_file(model.starting_calibrator(), model.calibrator, version)
        return replace(configured, otherwise=configured.otherwise or Calibrator())
    known = {e.version: e.calibrator for e in entries if when is None or e.since <= when}
    if not known:
        raise InputError(f"{model.name} had no calibrator yet at {at}")
    if version is not None and version not in known:
        raise InputError(
            f"{model.name} has no version {version!r}; see `calwatch calibrators list`"
        )
    unnamed = known[version] if version else known.get("", known[current])
    return Choice({**known, "": unnamed}, Calibrator())


def _notes(applied: "Applied", choice: "Choice", from_registry: bool) -> list[str]:
    from calwatch.engine.calibrator import Calibrator

    notes, versions = [], sum(map(bool, applied.by_version))
    if {*choice.by_version.values(), choice.otherwise} <= {Calibrator(), None}:
        notes.append("There is no calibrator to apply, so the new column holds the raw scores.")
    elif not choice.by_version and versions > 1:
        notes.append(f"The calibrator names no model version, so all {versions} were given it.")
    for version, rows in applied.by_version.items():
        if choice.by_version and version not in choice.by_version:
            fate = "keep their raw score" if from_registry else "are left empty"
            notes.append(
                f"{rows:,} rows of the version {version!r} have no calibrator, and {fate}."
            )
    if applied.unreadable:
        notes.append(f"{applied.unreadable:,} rows are left empty, such as {applied.first_fault}.")
    return notes
