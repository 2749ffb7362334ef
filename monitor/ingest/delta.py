"""How far an intake moves the roll-ups."""

from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import BigInteger, Boolean, Double, Select, Text, column, table
from sqlalchemy.engine.default import DefaultDialect

from calwatch.ingest.intake import Intake
from calwatch.rollups.layout import Layout
from calwatch.rollups.pieces import Piece, pieces
from calwatch.rollups.query import Vocabulary, first_values, rollup, widened

_ENTRIES_PER_BATCH = 20_000


class _DuckDB(DefaultDialect):
    div_is_floordiv = False
    supports_native_boolean = True


def delta(
    intake: Intake, vocabulary: Vocabulary, weights: Mapping[str, int]
) -> tuple[Vocabulary, Iterator[Piece]]:
    """Roll up some of the intake's tables, each added (1) or taken away (-1).

    Returns the vocabulary too, widened by the segment values that they bring.
    """
    layout = intake.layout
    parts = (_statements(name, weight, layout) for name, weight in weights.items())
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
    batches = intake.stream(_sql(rollup(rows, layout, vocabulary)), _ENTRIES_PER_BATCH)
    return vocabulary, pieces(batches, layout)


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
