"""How far an intake moves the roll-ups."""

from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import BigInteger, Boolean, Double, Select, Text, column, table
from sqlalchemy.engine.default import DefaultDialect

from calwatch.ingest.intake import Intake
from calwatch.ingest.ranges import even_bounds, heft, parts_of, ranges
from calwatch.rollups.layout import Layout
from calwatch.rollups.pieces import Piece, pieces
from calwatch.rollups.query import Vocabulary, first_values, rollup, widened
from calwatch.tables.sql import literal, scratch_folder

Weights = Mapping[str, int]
"""Some of an intake's tables, each to be added (1) or taken away (-1)."""

_ENTRIES_PER_BATCH = 20_000
_ROWS_PER_SPAN = 200_000


class _DuckDB(DefaultDialect):
    div_is_floordiv = False
    supports_native_boolean = True


def shelve(intake: Intake, weights: Weights) -> None:
    """Put rows by on disk for a later `delta`, so that the intake can go on to its next slice."""
    path = scratch_folder(intake.db) / f"shelved-{len(intake.shelved)}.parquet"
    intake.db.execute(f"""
        COPY ({_weighed(weights, intake.layout)}) TO {literal(str(path))}
        (FORMAT parquet, COMPRESSION lz4_raw, ROW_GROUP_SIZE 8192)""")
    intake.shelved.append(path)


def delta(
    intake: Intake, vocabulary: Vocabulary, weights: Weights, whole: bool = False
) -> tuple[Vocabulary, Iterator[Piece]]:
    """Roll up tables, and whatever is shelved. The vocabulary is widened by their values.

    `whole` is for a workspace with no limit on its memory: each period then comes as one piece.
    """
    layout, weighed = intake.layout, _weighed(weights, intake.layout)
    parts = [weighed, *parts_of(intake.shelved)]
    intake.db.execute(f"CREATE OR REPLACE VIEW weighed AS {' UNION ALL '.join(parts)}")
    rows = table(
        "weighed",
        *(column(name, BigInteger) for name in ("ts", "anchor", "labelled_at", "weight")),
        *(column(name, BigInteger) for name in ("label", "previous")),
        *(column(name, Double) for name in ("score", "amount", "served")),
        *(column(name, Text) for name in ("version", *layout.cell)),
        column("observable", Boolean),
    )
    queries = {key: _sql(first_values(rows, key)) for key in layout.cell}
    found = {key: [v for (v,) in intake.db.execute(sql).fetchall()] for key, sql in queries.items()}
    vocabulary = widened(vocabulary, found)
    return vocabulary, _in_spans(intake, parts, _sql(rollup(rows, layout, vocabulary)), whole)


def _in_spans(intake: Intake, parts: list[str], query: str, whole: bool) -> Iterator[Piece]:
    """Many rows are cut by time. A span touches few periods, so its sums take little memory."""
    db = intake.db
    times = f"SELECT ts AS value, {heft(['version', *intake.layout.cell])} AS heft FROM weighed"
    if whole or not (bounds := even_bounds(db, times, _ROWS_PER_SPAN)):
        yield from pieces(intake.stream(query, _ENTRIES_PER_BATCH), intake.layout)
        return
    for span in filter(None, ranges(db, parts, "ts", bounds)):
        db.execute(f"CREATE OR REPLACE VIEW weighed AS {span}")
        yield from pieces(intake.stream(query, _ENTRIES_PER_BATCH), intake.layout)


def _weighed(weights: Weights, layout: Layout) -> str:
    return " UNION ALL ".join(_statements(name, sign, layout) for name, sign in weights.items())


def _statements(name: str, weight: int, layout: Layout) -> str:
    """A table's rows as the roll-up query takes them: one for each label that they have had."""
    cell = "".join(f"coalesce({key}, '') AS {key}, " for key in layout.cell)
    prediction = (
        f"ts, score, version, {cell} anchor, amount, served, observable, {weight} AS weight"
    )
    return f"""
        SELECT {prediction}, label, labelled_at, NULL::TINYINT AS previous
        FROM {name} WHERE score NOT NULL AND earlier IS NULL
        UNION ALL
        SELECT {prediction}, told[i][2]::TINYINT, told[i][1], told[i - 1][2]::TINYINT FROM (
            SELECT *, list_append(earlier, [labelled_at, label]) AS told,
                unnest(range(1, len(earlier) + 2)) AS i
            FROM {name} WHERE score NOT NULL AND earlier NOT NULL
        )"""


def _sql(query: Select[Any]) -> str:
    dialect = _DuckDB(paramstyle="qmark")
    return str(query.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
