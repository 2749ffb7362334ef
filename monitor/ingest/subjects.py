"""Keeping one counted row in each window of a subject, as rows come and go.

The rule is that of `rollups.subjects`. A counted row has a hash of its subject, version and window
in `leads`, by which the store finds it when a rival arrives.
"""

from sqlalchemy import Connection, case, func

from calwatch.ingest.delta import as_table, duckdb_sql
from calwatch.ingest.intake import Intake
from calwatch.rollups.subjects import competes, hashed, window
from calwatch.store import bulk
from calwatch.tables.sql import first_row


def choose_counted(intake: Intake, connection: Connection | None = None, model: int = 0) -> bool:
    """Set `leads` in `merged`, and add the stored rows that gain or lose it. Say if any may have.

    A replay has no store.
    """
    db = intake.db
    either = "SELECT subject FROM merged UNION ALL SELECT subject FROM stored"
    if not first_row(db, f"FROM ({either}) WHERE subject NOT NULL LIMIT 1"):
        return False
    claims = f"SELECT id, ts, subject, leads, {_claim(intake)} AS claim FROM"
    db.execute(f"""
        CREATE OR REPLACE TABLE contested AS
        SELECT claim, NULL AS vacated_by FROM ({claims} merged r)
        ANTI JOIN ({claims} stored r) USING (id, ts, claim) WHERE claim NOT NULL
        UNION SELECT claim, subject FROM ({claims} stored r)
        ANTI JOIN ({claims} merged r) USING (id, ts, claim) WHERE leads NOT NULL;
        CREATE OR REPLACE TABLE rivals AS FROM stored LIMIT 0""")
    if connection:
        _recall_rivals(intake, connection, model)
    db.execute(f"""
        CREATE OR REPLACE TABLE winners AS
        SELECT claim, arg_min(id, (ts, id)) AS id
        FROM ({claims} merged r UNION ALL {claims} rivals r) SEMI JOIN contested USING (claim)
        GROUP BY claim;
        DELETE FROM rivals WHERE id NOT IN (
            SELECT c.id FROM ({claims} rivals r) c JOIN winners w USING (claim)
            WHERE (c.id = w.id) <> (leads NOT NULL));
        INSERT INTO stored FROM rivals;
        INSERT INTO merged SELECT {intake.without_absent()}, true FROM rivals;
        UPDATE merged r SET leads = NULL WHERE leads NOT NULL AND (
            leads IS DISTINCT FROM {_claim(intake)} OR leads IN (SELECT claim FROM winners));
        UPDATE merged r SET leads = claim FROM winners w
        WHERE w.id = r.id AND claim = {_claim(intake)}""")
    return True


def _recall_rivals(intake: Intake, connection: Connection, model: int) -> None:
    """A window's counted row will do. Only if that has left are its subject's others needed."""
    for column, query in (
        ("leads", "SELECT claim AS value FROM contested"),
        ("subject", "SELECT vacated_by AS value FROM contested WHERE value NOT NULL"),
    ):
        for batch in intake.stream(f"SELECT DISTINCT value FROM ({query}) ORDER BY 1", bulk.BATCH):
            for rows in bulk.having(connection, model, column, batch["value"].to_pylist()):
                intake.recall(rows, into="rivals")
    intake.db.execute("""
        DELETE FROM rivals WHERE id IN (SELECT id FROM stored UNION ALL SELECT id FROM merged)
            OR rowid NOT IN (SELECT min(rowid) FROM rivals GROUP BY id, place)""")


def _claim(intake: Intake) -> str:
    """SQL for what a row `r` would have in `leads` if it were counted."""
    rows = as_table("r", intake)
    name = func.json_array(rows.c.subject, rows.c.version, window(rows, intake.layout, "duckdb"))
    return duckdb_sql(case((competes(rows), hashed(name, "duckdb"))))
