import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import psycopg
import pytest

from calwatch.calibrators import Calibrator, to_sql
from calwatch.engine.calibrator import Knots, Lines
from tests.calibrators import KINDS, SCORES

AWKWARD = "it's {0}\\'; --"


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def evaluate(request):
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").replace("+psycopg", "")
        database, mark = psycopg.connect(url), "%s"
    else:
        database, mark = (
            {"sqlite": sqlite3, "duckdb": duckdb}[request.param].connect(":memory:"),
            "?",
        )

    def run(expression, rows, kind="VARCHAR"):
        database.execute("DROP TABLE IF EXISTS t")
        database.execute(f'CREATE TABLE t (n INT, score DOUBLE PRECISION, "a ""b" {kind})')
        values = ", ".join([f"({mark}, {mark}, {mark})"] * len(rows))
        flat = [value for n, row in enumerate(rows) for value in (n, *row)]
        database.execute(f"INSERT INTO t VALUES {values}", flat)
        return [p for (p,) in database.execute(f"SELECT {expression} FROM t ORDER BY n").fetchall()]

    with closing(database):
        yield run


def test_sql_gives_what_python_gives(evaluate):
    scores = [*SCORES[::8].tolist(), 0.01, 0.1, float(np.nextafter(0.1, 0)), 0.5, 1e-13, 1.0]
    for name, calibrator in KINDS.items():
        found = evaluate(to_sql(calibrator), [(score, None) for score in scores])
        assert found == pytest.approx(calibrator.predict_proba(scores), abs=1e-12), name


@pytest.mark.parametrize("kind", ["platt", "score_stairs", "steep"])
def test_segment_values_stay_text(evaluate, kind):
    calibrator = KINDS[kind].with_offsets({'a "b': {AWKWARD: 0.5, "": -0.25}})
    rows = [(score, value) for score in (0, 0.3, 1) for value in (AWKWARD, None, "", "other")]
    expected = [calibrator.for_segment({'a "b': v}).predict_proba(s)[0] for s, v in rows]
    assert evaluate(to_sql(calibrator), rows) == pytest.approx(expected, abs=1e-11)


def test_a_score_that_is_no_probability_gives_null(evaluate):
    rows = [(None, None), (-0.1, None), (1.1, None)]
    assert evaluate(to_sql(KINDS["stairs"]), rows) == [None] * 3


def test_a_chain_of_tables_grows_by_their_sum_and_not_their_product():
    x, z = np.linspace(0.01, 0.99, 100), np.linspace(-5, 5, 100)
    chain = Calibrator((Lines(x, x**2), Knots(z, z + np.sin(z) / 2)))
    assert to_sql(chain).count("WHEN") < 210


def test_a_padded_segment_value_gets_its_offset_as_it_does_in_a_table(evaluate):
    calibrator = Calibrator().with_offsets({'a "b': {"web": 0.5, "": -0.25}})
    rows = [(0.3, value) for value in ("web  ", " web", " ")]
    expected = [calibrator.for_segment({'a "b': v}).predict_proba(s)[0] for s, v in rows]
    assert evaluate(to_sql(calibrator), rows) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("BOOLEAN", [True, False, None]),
        ("DOUBLE PRECISION", [2.0, 20.0, 2.5, -1.0, 0.0]),
        ("DECIMAL(4, 2)", [2.0, 20.0]),
        ("VARCHAR", ["True", "TRUE", "false", "2.0", "2", "20", "200", "20.00", "v2.0", "true0"]),
    ],
)
def test_typed_and_text_columns_find_the_same_offsets(evaluate, request, kind, values):
    if kind == "BOOLEAN" and request.node.callspec.params["evaluate"] == "sqlite":
        values = list(map(str, values[:2]))  # it has no booleans
        kind = "VARCHAR"
    offsets = {"true": 0.1, "false": 0.2, "2": 0.3, "20": 0.4, "2.5": 0.5, "-1": 0.6, "v2": 0.7}
    calibrator = Calibrator(offsets={'a "b': offsets})
    expected = [calibrator.for_segment({'a "b': v}).predict_proba(0.3)[0] for v in values]
    found = evaluate(to_sql(calibrator), [(0.3, value) for value in values], kind)
    assert found == pytest.approx(expected, abs=1e-11)
