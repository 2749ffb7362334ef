"""Adding calibrated probabilities to a table, with every row and column kept."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from calwatch.calibrators import Versioned
from calwatch.config import Config, Model
from calwatch.core.arrays import codes, numbers
from calwatch.core.times import Instant, iso
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.outcomes import Column
from calwatch.errors import InputError
from calwatch.tables import Reading, identifier, open_table, stage, workspace, write_table
from calwatch.tables.columns import NAMES
from calwatch.tables.raw import JSON_LINES, WORKBOOKS, kind_of
from calwatch.tables.sql import Workspace, first_row

_UNUSED = [name for name in NAMES if name not in ("score", "version")]


@dataclass(frozen=True)
class CalibratorChoice:
    """The calibrator of each model version, where "" stands for rows that name none."""

    by_version: Mapping[str, Calibrator]
    otherwise: Calibrator | None = None
    """For any other version. Without it, such rows get no probability."""

    def of(self, version: str) -> Calibrator | None:
        return self.by_version.get(version, self.otherwise)


@dataclass(frozen=True)
class Applied:
    rows: int
    by_version: Mapping[str, int]
    """How many rows with a sound score each version has."""
    unreadable: int
    first_fault: str | None


def apply(
    source: Path, out: Path, choice: CalibratorChoice, reading: Reading, name: str
) -> Applied:
    """Write the source with one more column, which is empty where a row cannot be calibrated."""
    every = [*choice.by_version.values(), choice.otherwise or Calibrator()]
    segments = tuple(sorted({column for each in every for column in each.offsets}))
    reading = replace(reading, segments=segments, anchor=None)
    expect = [reading.columns.get(column, column) for column in ("score", "version", *segments)]
    with workspace() as db, closing(open_table(db, source, reading, expect=expect)) as raw:
        if raw.column(name):
            raise InputError(f"{source}: it has a column {name!r}; name the new one with --as")
        staged = stage(db, source, "predictions", reading, "sound", require=(), ignore=_UNUSED)
        calibrated, by_version = _calibrate(db, segments, choice)
        if by_version and not np.isfinite(np.from_dlpack(calibrated["p"].chunk(0))).any():
            raise InputError(
                f"{source}: the calibrator is not for its model version, {next(iter(by_version))!r}"
            )
        db.register("calibrated", calibrated)
        kept = ", ".join(f"{column} AS {identifier(header)}" for column, header in raw.labelled())
        rows = f"FROM {raw.view} WHERE {raw.filled()}"
        if any({kind_of(source), kind_of(out)} <= alike for alike in (JSON_LINES, WORKBOOKS)):
            rows = f"FROM ({raw.typed or rows}) SEMI JOIN ({rows}) USING (line)"
        query = f"""
            SELECT {kept}, CASE WHEN NOT isnan(p) THEN p END AS {identifier(name)}
            FROM ({rows}) LEFT JOIN calibrated USING (line) ORDER BY line"""
        with raw.reading():
            write_table(db, query, out)
        fault = first_row(
            db, "SELECT 'line ' || line || ': ' || reason FROM sound_bad ORDER BY line"
        )
    return Applied(staged.rows + staged.set_aside, by_version, staged.set_aside, *fault or [None])


def of_file(found: Versioned, path: Path, version: str | None) -> CalibratorChoice:
    """A file's calibrator serves the version that it names, or else every version."""
    if found.model_version is None:
        return CalibratorChoice({}, found.calibrator)
    if version not in (None, found.model_version):
        raise InputError(f"{path}: it is for the version {found.model_version!r}, not {version!r}")
    return CalibratorChoice(dict.fromkeys(("", found.model_version), found.calibrator))


def in_force(
    settings: Config, model: Model, version: str | None, when: Instant | None
) -> CalibratorChoice:
    """The registry's calibrators, now or at `when`. Rows that name no version are of `version`."""
    from calwatch.store import Store, registry

    with Store(settings.store) as store, store.read() as connection:
        entries = registry.entries(connection, model.name)
        current = registry.current_version(connection, model.name, when)
    if not entries:
        if model.calibrator is None:
            return CalibratorChoice({}, Calibrator())
        configured = of_file(model.starting_calibrator(), model.calibrator, version)
        return replace(configured, otherwise=configured.otherwise or Calibrator())
    known = {e.version: e.calibrator for e in entries if when is None or e.since <= when}
    if when is not None and not known:
        raise InputError(f"{model.name} had no calibrator yet at {iso(when)}")
    if version is not None and version not in known:
        raise InputError(
            f"{model.name} has no version {version!r}; see `calwatch calibrators list`"
        )
    unnamed = known[version] if version else known.get("", known[current])
    return CalibratorChoice({**known, "": unnamed}, Calibrator())


def notes_on(applied: Applied, choice: CalibratorChoice, from_registry: bool) -> list[str]:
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


def _calibrate(
    db: Workspace, segments: tuple[str, ...], choice: CalibratorChoice
) -> tuple[pa.Table, dict[str, int]]:
    cells = "".join(f", s{i}" for i in range(len(segments)))
    table = db.sql(f"SELECT line, score, version{cells} FROM sound").to_arrow_table()
    rows = {name: table[name].combine_chunks() for name in table.column_names}
    score, (version, versions) = np.from_dlpack(rows["score"]), codes(rows["version"])
    columns = {name: codes(rows[f"s{i}"]) for i, name in enumerate(segments)}
    probability, counts = np.full(len(score), np.nan), {}
    for code, name in enumerate(versions):
        own = np.flatnonzero(version == code)
        counts[name] = len(own)
        if calibrator := choice.of(name):
            within = {column: Column(values, of[own]) for column, (of, values) in columns.items()}
            probability[own] = calibrator.predict_rows(score[own], within)
    return pa.table({"line": rows["line"], "p": numbers(probability)}), counts
