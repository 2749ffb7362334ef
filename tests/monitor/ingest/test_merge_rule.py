import random
import subprocess
import sys

import duckdb

from calwatch.ingest.merge_rule import dated, timeline


def test_an_ids_latest_label_is_the_one_that_a_plain_loop_finds():
    draw = random.Random(0)
    labels = [
        (position, draw.randrange(100), draw.choice(["NULL", 1, 2, 3]), draw.randrange(2))
        for position in range(400)
    ]
    expected = {}
    for position, id_, ts, label in labels:
        latest = expected.get(id_, (0,))[0]
        if ts == "NULL" or ts >= latest:
            expected[id_] = (latest if ts == "NULL" else ts, position, label)
    values = ", ".join(f"({', '.join(map(str, row))})" for row in labels)
    found = timeline(dated(f"FROM (VALUES {values}) v(position, id, ts, label)"))
    query = f"SELECT id, (coalesce(ts, 0), position, label) FROM ({found}) WHERE latest"
    assert dict(duckdb.sql(query).fetchall()) == expected


def test_check_gets_the_rule_without_the_store():
    code = "import sys, calwatch.analysis.checking.joining; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "calwatch.ingest.merge_rule" in loaded
    assert not loaded & {"sqlalchemy", "calwatch.store"}
