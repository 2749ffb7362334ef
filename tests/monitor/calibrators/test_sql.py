import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import psycopg
import pymysql
import pytest

from calwatch.calibrators import Calibrator, to_sql, write
from calwatch.engine.calibrator.steps import Knots, Lines
from calwatch.errors import InputError
from tests.calibrators import KINDS, SCORES
from tests.daemons import stepped
from tests.servers import MariaDB

AWKWARD = "it's {0}\\'; --"


@pytest.fixture(scope="module")
def mariadb():
    with MariaDB() as server:
        yield server


class Database:
    def __init__(self, dialect, cursor):
        self.dialect, self.cursor = dialect, cursor

    def __call__(self, calibrator, rows, kind="VARCHAR(99)"):
        return self.select(to_sql(calibrator, dialect=self.dialect), rows, kind)

    def select(self, expression, rows, kind="VARCHAR(99)"):
        mark = "?" if isinstance(self.cursor, sqlite3.Cursor | duckdb.DuckDBPyConnection) else "%s"
        name = '`a "b`' if self.dialect == "mariadb" else '"a ""b"'
        self.cursor.execute("DROP TABLE IF EXISTS t")
        self.cursor.execute(f"CREATE TABLE t (n INT, score DOUBLE PRECISION, {name} {kind})")
        values = ", ".join([f"({mark}, {mark}, {mark})"] * len(rows))
        flat = [value for n, row in enumerate(rows) for value in (n, *row)]
        self.cursor.execute(f"INSERT INTO t VALUES {values}", flat)
        self.cursor.execute(f"SELECT {expression} FROM t ORDER BY n")
        return [p for (p,) in self.cursor.fetchall()]


@pytest.fixture(
    params=[
        *((name, name) for name in ("sqlite", "duckdb", "postgresql", "mariadb")),
        *((name, "standard") for name in ("sqlite", "duckdb", "postgresql")),
    ],
    ids="-".join,
)
def evaluate(request):
    name, dialect = request.param
    if name == "postgresql":
        database = psycopg.connect(request.getfixturevalue("postgres").replace("+psycopg", ""))
    elif name == "mariadb":
        server = request.getfixturevalue("mariadb")
        database = server.connect(database=server.new_database().rpartition("/")[2])
    else:
        database = {"sqlite": sqlite3, "duckdb": duckdb}[name].connect(":memory:")
    with closing(database):
        yield Database(dialect, database.cursor())


def on(*names):
    return pytest.mark.parametrize("evaluate", [(n, n) for n in names], indirect=True, ids=names)


def test_sql_gives_what_python_gives(evaluate):
    scores = [*SCORES[::8].tolist(), 0.01, 0.1, float(np.nextafter(0.1, 0)), 0.5, 1e-13, 1.0]
    for name, calibrator in KINDS.items():
        found = evaluate(calibrator, [(score, None) for score in scores])
        assert found == pytest.approx(calibrator.predict_proba(scores), abs=1e-12), name


@pytest.mark.parametrize("kind", ["platt", "score_stairs", "steep"])
def test_segment_values_stay_text(evaluate, kind):
    calibrator = KINDS[kind].with_offsets({'a "b': {AWKWARD: 0.5, "": -0.25}})
    rows = [(score, value) for score in (0, 0.3, 1) for value in (AWKWARD, None, "", "other")]
    expected = [calibrator.for_segment({'a "b': v}).predict_proba(s)[0] for s, v in rows]
    assert evaluate(calibrator, rows) == pytest.approx(expected, abs=1e-11)


def test_a_score_that_is_no_probability_gives_null(evaluate):
    rows = [(None, None), (-0.1, None), (1.1, None)]
    assert evaluate(KINDS["stairs"], rows) == [None] * 3


def test_a_chain_of_tables_grows_by_their_sum_and_not_their_product():
    x, z = np.linspace(0.01, 0.99, 100), np.linspace(-5, 5, 100)
    chain = Calibrator((Lines(x, x**2), Knots(z, z + np.sin(z) / 2)))
    assert to_sql(chain).count("WHEN") < 210


def test_a_padded_segment_value_gets_its_offset_as_it_does_in_a_table(evaluate):
    calibrator = Calibrator().with_offsets({'a "b': {"web": 0.5, "": -0.25}})
    rows = [(0.3, value) for value in ("web  ", " web", " ")]
    expected = [calibrator.for_segment({'a "b': v}).predict_proba(s)[0] for s, v in rows]
    assert evaluate(calibrator, rows) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("BOOLEAN", [True, False, None]),
        ("DOUBLE PRECISION", [2.0, 20.0, 2.5, -1.0, 0.0]),
        ("DECIMAL(4, 2)", [2.0, 20.0]),
        ("TEXT", ["True", "TRUE", "false", "2.0", "2", "20", "200", "20.00", "v2.0", "true0"]),
    ],
)
def test_typed_and_text_columns_find_the_same_offsets(evaluate, request, kind, values):
    if kind == "BOOLEAN" and request.node.callspec.params["evaluate"][0] in ("sqlite", "mariadb"):
        values = list(map(str, values[:2]))  # they have no booleans
        kind = "TEXT"
    offsets = {"true": 0.1, "false": 0.2, "2": 0.3, "20": 0.4, "2.5": 0.5, "-1": 0.6, "v2": 0.7}
    calibrator = Calibrator(offsets={'a "b': offsets})
    expected = [calibrator.for_segment({'a "b': v}).predict_proba(0.3)[0] for v in values]
    found = evaluate(calibrator, [(0.3, value) for value in values], kind)
    assert found == pytest.approx(expected, abs=1e-11)


def test_values_that_a_collation_takes_for_equal_keep_their_own_offsets(evaluate):
    calibrator = Calibrator(offsets={'a "b': {"web": 0.5, "Web": -0.5, "café": 1.0, "東京": 2.0}})
    values = ("web", "Web", "WEB", "café", "cafe", "東京")
    expected = [calibrator.for_segment({'a "b': v}).predict_proba(0.3)[0] for v in values]
    assert evaluate(calibrator, [(0.3, v) for v in values]) == pytest.approx(expected, abs=1e-11)


@on("sqlite", "mariadb")
@pytest.mark.parametrize("kind", ["BIT(1)", "BOOLEAN"])
@pytest.mark.parametrize("value", ["1", "true"])
def test_a_flag_finds_its_offset_where_there_are_no_booleans(evaluate, kind, value):
    calibrator = Calibrator(offsets={'a "b': {value: np.log(3)}})
    assert evaluate(calibrator, [(0.5, 1), (0.5, 0)], kind) == pytest.approx([0.75, 0.5])


@on("mariadb")
def test_standard_sql_fails_on_mysql_and_says_what_to_do(evaluate):
    # MySQL 8, unlike MariaDB, takes a cast to DOUBLE PRECISION.
    standard = to_sql(KINDS["platt"]).replace("DOUBLE PRECISION", "DOUBLE")
    with pytest.raises(pymysql.ProgrammingError, match="export with the dialect mysql"):
        evaluate.select(standard, [(0.3, None)])


@on("sqlite")
def test_a_missing_column_is_an_error_on_sqlite(evaluate):
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        evaluate(Calibrator(offsets={"absent": {"web": 1.0}}), [(0.3, None)])


def test_an_unknown_dialect_is_refused():
    with pytest.raises(InputError, match="choose from standard, postgresql"):
        to_sql(Calibrator(), dialect="cobol")


@on("sqlite", "duckdb", "postgresql", "mariadb")
def test_the_command_and_the_api_export_in_a_dialect(evaluate, site, cli):
    write(site.configure().folder / "c.json", KINDS["platt"])
    cli("calibrators", "import", "c.json")
    with stepped(site) as daemon:
        served = daemon.get("calibrator/sql", params={"dialect": evaluate.dialect}).text
        assert daemon.get("calibrator/sql", params={"dialect": "cobol"}).status_code == 400
    assert served == cli("calibrators", "export", "--dialect", evaluate.dialect).stdout
    expected = KINDS["platt"].predict_proba([0.3])
    assert evaluate.select(served, [(0.3, None)]) == pytest.approx(expected)
