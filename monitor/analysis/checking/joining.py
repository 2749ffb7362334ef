"""Reading predictions and labels, and pairing them by the rules of the store."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calwatch.analysis.checking import misreads
from calwatch.analysis.checking.misreads import SetAside
from calwatch.analysis.checking.order import refuse_disorder
from calwatch.analysis.checking.rows import UNKNOWN, JoinedOutcomes
from calwatch.analysis.checking.settings import AnalysisSettings
from calwatch.core.times import DAY, clock
from calwatch.engine.outcomes import Column
from calwatch.errors import InputError
from calwatch.ingest.merge_rule import contradicts, dated, first_predictions, timeline
from calwatch.tables import Source, Staged, literal, stage, workspace
from calwatch.tables.sql import Workspace, first_row

MAX_SEGMENT_VALUES = 5000

_MEMORY = "1000MB"
"""Past this the join spills. With the arrays beside it, 20 million rows stay under 2 GB."""
_MOST_THREADS = 8
_BATCH_ROWS = 1 << 16
_DTYPES = {"double": "f8", "float": "f4", "bigint": "i8", "tinyint": "i1"}
_DTYPES |= {"utinyint": "u1", "usmallint": "u2"}
_EXAMPLES = 3


@dataclass(frozen=True)
class Joined:
    rows: JoinedOutcomes
    due: NDArray[np.bool_]
    observable: NDArray[np.bool_]
    now: int | None
    """The time up to which rows count as due, under a maturity."""
    repeated_predictions: int
    repeated_labels: int
    unmatched_labels: int
    paired_by_position: bool
    set_aside: tuple[SetAside, ...]


def join(
    predictions: Source,
    labels: Source | None,
    settings: AnalysisSettings,
    *,
    timed: bool,
    ignore: Collection[str],
) -> Joined:
    """`timed` makes timestamps a must; columns in `ignore` are not read."""
    names = {"p": source_name(predictions, "predictions"), "l": source_name(labels, "labels")}
    if not (settings.money and settings.money.by_row):
        ignore = [*ignore, "amount"]
    with workspace(_MEMORY) as db:
        # Each thread has buffers of its own, which must all fit in the memory allowed.
        db.execute(f"SET threads = least(current_setting('threads'), {_MOST_THREADS})")
        staged = _stage(db, predictions, labels, settings, names, timed, ignore)
        now = _cut_at_now(db, settings)
        repeats = _keep_first_predictions(db, names["p"]), _keep_last_labels(db)
        arrays, values = _fetch(db, staged, settings, now, names["p"])
        matched = int(np.count_nonzero(arrays.pop("matched")))
        unmatched = first_row(db, "SELECT count(*) FROM l")[0] - matched
        if unmatched and not matched and settings.now is None:
            raise _no_match(db, names)
        if unmatched:
            misreads.refuse_respelt_ids(db, names["p"], names["l"])
        if labels is not None:
            misreads.refuse_predicted_class(db, arrays, names["l"], settings.reading)
        set_aside = tuple(bad for t in staged if (bad := _set_aside(db, t, names[t])).rows)
        lost = sum(bad.rows for bad in set_aside) - staged["p"].unscored
        misreads.refuse_lost_outcomes(lost, set_aside, arrays["label"], settings)
    everywhere = np.ones(len(arrays["score"]), dtype=bool)
    due, observable = (arrays.pop(name, everywhere).view(bool) for name in ("due", "observable"))
    columns = {name: Column(found, arrays.pop(key)) for key, (name, found) in values.items()}
    rows = JoinedOutcomes(arrays.pop("score"), None, arrays.pop("label"), **arrays, columns=columns)
    by_position = labels is not None and "id" not in staged["p"].columns
    return Joined(rows, due, observable, now, *repeats, unmatched, by_position, set_aside)


def source_name(source: Source | None, otherwise: str) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else otherwise


def _stage(
    db: Workspace,
    predictions: Source,
    labels: Source | None,
    settings: AnalysisSettings,
    names: Mapping[str, str],
    timed: bool,
    ignore: Collection[str],
) -> dict[str, Staged]:
    """Make the tables `p` and `l`, ready to be joined on `id`."""
    require = ["timestamp"] * timed + ["label"] * (labels is None)
    reading, ageless = settings.reading, settings.maturity is None and settings.now is None
    read = partial(
        stage, db, predictions, "predictions", reading, "p", name=names["p"], require=require
    )
    ours = read(ignore=ignore, spare_times=ageless and not timed)
    has_times = "timestamp" in {*ours.columns, *ignore}
    if ageless and not timed and has_times and _times_decide(db, "p", "id, score"):
        ours = read(ignore={*ignore} - {"timestamp"})
    if not ours.rows:
        raise InputError(f"{names['p']}: it has no rows; export it again")
    if labels is None:
        db.execute("CREATE TABLE l (line BIGINT, id TEXT, ts BIGINT, label TINYINT)")
        return {"p": ours}
    read = partial(stage, db, labels, "labels", reading, "l", name=names["l"], require=ours.columns)
    theirs = read(spare_times=ageless)
    if ageless and "timestamp" in theirs.columns and _times_decide(db, "l", "id"):
        theirs = read()
    if "id" in ours.columns:
        db.execute("""
            INSERT INTO p_bad SELECT line, 'id is missing', NULL FROM p WHERE id IS NULL;
            DELETE FROM p WHERE id IS NULL""")
    else:
        # Frames pair by id alone: their order is too easily lost, and their index means nothing.
        files = all(isinstance(source, str | os.PathLike) for source in (predictions, labels))
        _pair_by_position(db, files and "id" not in theirs.columns, names)
        refuse_disorder(db, Path(names["p"]), Path(names["l"]), reading)
    return {"p": ours, "l": theirs}


def _times_decide(db: Workspace, table: str, key: str) -> bool:
    """Whether a time that was not read may settle which of an id's labels counts."""
    unread = f"FROM {table} WHERE ts IS NULL LIMIT 1"
    rivals = f"""SELECT 1 FROM {table} WHERE id NOT NULL GROUP BY {key}
        HAVING count(ts) < count(*) AND count(DISTINCT coalesce(label, {UNKNOWN})) > 1 LIMIT 1"""
    return bool(first_row(db, unread) and _has_repeats(db, table) and first_row(db, rivals))


def _pair_by_position(db: Workspace, allowed: bool, names: Mapping[str, str]) -> None:
    lines = "(SELECT line FROM {0} UNION ALL SELECT line FROM {0}_bad)"
    sizes = {first_row(db, f"SELECT count(*) FROM {lines.format(table)}") for table in "pl"}
    if not allowed or len(sizes) > 1:
        raise InputError(
            f"{names['p']}: there is no column 'id' by which to pair it with {names['l']}. Name it"
            " with --column id=NAME, or put the labels in a `label` column of the same table"
        )
    for table in "pl":
        db.execute(f"""
            UPDATE {table} SET id = place
            FROM (SELECT *, row_number() OVER (ORDER BY line) place FROM {lines.format(table)}) n
            WHERE n.line = {table}.line""")


def _cut_at_now(db: Workspace, settings: AnalysisSettings) -> int | None:
    """Labels have come only as far as the data show, however late it is by the clock."""
    if settings.now is not None:
        db.execute("; ".join(f"DELETE FROM {table} WHERE ts > {settings.now}" for table in "pl"))
    if settings.now is not None or settings.maturity is None:
        return settings.now
    (latest,) = first_row(db, "SELECT greatest((SELECT max(ts) FROM p), (SELECT max(ts) FROM l))")
    return clock() if latest is None else min(int(latest), clock())


def _has_repeats(db: Workspace, table: str) -> bool:
    """Sorting the ids' hashes clears a clean table several times faster than grouping by id."""
    hashes = db.sql(f"SELECT hash(id) AS h FROM {table} WHERE id IS NOT NULL").fetchnumpy()["h"]
    ordered = np.require(hashes, requirements="W")
    ordered.sort()
    return bool((ordered[1:] == ordered[:-1]).any())


def _keep_first_predictions(db: Workspace, name: str) -> int:
    """An id's first prediction stands, with the last label beside it or a repeat of it."""
    if not _has_repeats(db, "p"):
        return 0
    misreads.refuse_contradictions(db, name, contradicts("a", "f"))
    db.execute(f"""
        CREATE TABLE firsts AS
        SELECT id, f.position AS line, arg_max(a.label, a.line) AS label
        FROM ({first_predictions("SELECT *, line AS position FROM p")}) f JOIN p a USING (id)
        WHERE {contradicts("a", "f")} IS NOT TRUE GROUP BY ALL;
        UPDATE p SET label = firsts.label FROM firsts WHERE p.line = firsts.line""")
    later = "DELETE FROM p USING firsts WHERE p.id = firsts.id AND p.line > firsts.line"
    return int(first_row(db, later)[0])


def _keep_last_labels(db: Workspace) -> int:
    """Returns the number of labels that a later one supersedes."""
    if not _has_repeats(db, "l"):
        return 0
    repeated = """SELECT *, line AS position FROM l
        SEMI JOIN (SELECT id FROM l GROUP BY id HAVING count(*) > 1) USING (id)"""
    superseded = f"""DELETE FROM l USING ({timeline(dated(repeated))}) t
        WHERE t.latest AND l.id = t.id AND l.line <> t.position"""
    return int(first_row(db, superseded)[0])


def _fetch(
    db: Workspace,
    staged: Mapping[str, Staged],
    settings: AnalysisSettings,
    now: int | None,
    name: str,
) -> tuple[dict[str, Any], dict[str, tuple[str, tuple[str, ...]]]]:
    """The joined arrays, and for each that holds codes, its column's name and values."""
    has = staged["p"].columns
    optional = {
        "timestamp": ("timestamp", f"coalesce(p.ts, {UNKNOWN})"),
        "amount": ("amount", "coalesce(amount, 'NaN')"),
        "incumbent": ("served", "coalesce(served, 'NaN')"),
        "observable": ("observable", "observable::TINYINT"),
    }
    wanted = {"score": "score", "label": f"coalesce(l.label, p.label, {UNKNOWN})::TINYINT"}
    wanted |= {"matched": "(l.label IS NOT NULL)::TINYINT"}
    wanted |= {key: sql for key, (column, sql) in optional.items() if column in has}
    if "timestamp" in has and "l" in staged and "timestamp" in staged["l"].columns:
        wanted["delay"] = f"coalesce((l.ts - p.ts) / {DAY}, 'NaN')::FLOAT"
    if settings.maturity is not None:
        wanted["due"] = f"(coalesce(anchor, p.ts) + {settings.maturity.plus} <= {now})::TINYINT"
    keys = {f"s{i}": column for i, column in enumerate(settings.reading.segments)}
    if "version" in has:  # as it is written, even if it is a segment too: 1.0 is not 1
        keys = {key: column for key, column in keys.items() if column != "version"}
        keys["version"] = "version"
    values = {key: (column, _values(db, key, column, name)) for key, column in keys.items()}
    for key, (_, found) in values.items():
        wanted[key] = f"enum_code({key}::ENUM({', '.join(map(literal, found or ['']))}))"
    columns = ", ".join(f'{sql} AS "{key}"' for key, sql in wanted.items())
    db.execute("SET preserve_insertion_order = false")
    # Nearly every id has its match, so a filter built from one side would only cost time.
    db.execute("SET disabled_optimizers = 'join_filter_pushdown'")
    return _arrays(db, f"SELECT {columns} FROM p LEFT JOIN l USING (id)"), values


def _arrays(db: Workspace, query: str) -> dict[str, Any]:
    """A query with a row for each of `p`, streamed: `fetchnumpy` would hold it all twice."""
    (rows,), start = first_row(db, "SELECT count(*) FROM p"), 0
    db.execute("SET streaming_buffer_size = '16MB'")
    result = db.sql(query)
    kinds = zip(result.columns, result.types, strict=True)
    arrays = {name: np.empty(rows, _DTYPES[kind.id]) for name, kind in kinds}
    for batch in result.to_arrow_reader(_BATCH_ROWS):
        for array, column in zip(arrays.values(), batch.columns, strict=True):
            array[start : start + len(batch)] = np.from_dlpack(column)
        start += len(batch)
    return arrays


def _values(db: Workspace, key: str, column: str, name: str) -> tuple[str, ...]:
    found = db.execute(f"SELECT DISTINCT {key} FROM p LIMIT {MAX_SEGMENT_VALUES + 1}").fetchall()
    if len(found) > MAX_SEGMENT_VALUES:
        raise InputError(
            f"{name}: the column {column!r} has over {MAX_SEGMENT_VALUES:,} values, too many for"
            " segments; group them into a coarser column"
        )
    return tuple(sorted(value for (value,) in found))


def _no_match(db: Workspace, names: Mapping[str, str]) -> InputError:
    ours, theirs = (first_row(db, f"SELECT arg_min(id, line) FROM {table}")[0] for table in "pl")
    return InputError(
        f"{names['l']}: none of its ids, such as {theirs!r}, is among those of {names['p']}, such"
        f" as {ours!r}. Ids are compared as text: export both alike, or name the right column"
        " with --column id=NAME"
    )


def _set_aside(db: Workspace, table: str, name: str) -> SetAside:
    query = (
        f"SELECT line, reason, count(*) OVER () FROM {table}_bad ORDER BY line LIMIT {_EXAMPLES}"
    )
    first = db.execute(query).fetchall()
    return SetAside(name, first[0][2] if first else 0, tuple(row[:2] for row in first))
