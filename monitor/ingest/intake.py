"""Merging what has arrived with what is stored, in a DuckDB workspace.

    arrived_predictions, arrived_labels   what came, with `position` in order of arrival; a label
                                          that came `beside` a prediction has that one's too
    stored                                the store's rows that have the same ids
    merged                                each row that is new or has changed, as it now stands
    refused                               rows set aside

A replay is the same merge with nothing stored.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from calwatch.config import Model
from calwatch.errors import InputError
from calwatch.rollups.layout import Layout
from calwatch.tables import Reading, Source, Staged, literal, stage
from calwatch.tables.headers import NoIdsError
from calwatch.tables.reading import Table
from calwatch.tables.sql import first_row

MAX_VERSIONS = 100
"""In one file or batch."""

REQUIRED: dict[Table, tuple[str, ...]] = {"predictions": ("id", "timestamp"), "labels": ("id",)}
SAME_TIME, SAME_SCORE = 1_000_000, 1e-6
"""How far an export may round a prediction that it sends again."""
CONTRADICTED = "its id was already used by a prediction with another timestamp or score"

NEEDS_IDS = (
    "Only `replay` can number the rows of a labelled table: without ids, the daemon could not tell"
    " a row that is sent again from a new one."
)

_LINES_PER_SOURCE = 2**40
_STORED, _INLINE = -1, -2
"""Positions before any arrival's. A label beside its prediction yields even to a stored one."""


def contradicts(one: str, other: str) -> str:
    """An SQL condition on two predictions under one id: they are not the same prediction."""
    return f"""(abs({one}.ts - {other}.ts) >= {SAME_TIME}
        OR abs({one}.score - {other}.score) > {SAME_SCORE})"""


class Intake:
    def __init__(self, db: DuckDBPyConnection, model: Model, numbering: bool = False) -> None:
        """With `numbering`, labelled predictions may come without ids; see `number_rows`."""
        self.db = db
        self.numbering = numbering
        self.model = model
        self.layout = Layout.of(model)
        self.sources: list[str] = []
        self.shelved: list[Path] = []
        self.fields = ("ts", "score", "version", *self.layout.cell, "anchor", "amount", "served")
        cell = "".join(f"{key} VARCHAR, " for key in self.layout.cell)
        prediction = f"""id VARCHAR, ts BIGINT, score DOUBLE, version VARCHAR, {cell}
            anchor BIGINT, amount DOUBLE, served DOUBLE, observable BOOLEAN"""
        db.execute(f"""
            CREATE TABLE arrived_predictions (position BIGINT, {prediction});
            CREATE TABLE arrived_labels (
                position BIGINT, id VARCHAR, ts BIGINT, label TINYINT, beside BIGINT);
            CREATE TABLE stored ({prediction},
                label TINYINT, labelled_at BIGINT, earlier BIGINT[][], segments VARCHAR);
            CREATE TABLE refused (feed VARCHAR, position BIGINT, reason VARCHAR, content VARCHAR);
        """)

    def add(self, table: Table, source: Source, name: str) -> Staged:
        """Take a file or batch. If it is refused with an InputError, nothing of it is taken."""
        staged = self.stage(table, source, name)
        self.take(table, name)
        return staged

    def stage(
        self, table: Table, source: Source, name: str, reading: Reading | None = None
    ) -> Staged:
        """Read a source into the tables `staged` and `staged_bad`, in place of any earlier one."""
        reading = reading or self.model.reading
        read = partial(stage, self.db, source, table, reading, "staged", name=name)
        try:
            staged = read(require=REQUIRED[table])
        except NoIdsError as error:
            if table == "labels":
                raise
            if not self.numbering:
                raise InputError(f"{error} {NEEDS_IDS}") from None
            staged = read(require=("timestamp", "label"))
        if table == "predictions" and "version" in staged.columns:
            self._limit_versions(name)
        return staged

    def trim(self, after: int, shift: int) -> None:
        """Add `shift` to the staged line numbers, and keep only the lines past `after`."""
        for name in ("staged", "staged_bad") if after or shift else ():
            self.db.execute(f"DELETE FROM {name} WHERE line + {shift} <= {after}")
            self.db.execute(f"UPDATE {name} SET line = line + {shift} WHERE {shift} <> 0")

    def position(self, line: int) -> int:
        """That of a staged line, once it is taken."""
        return len(self.sources) * _LINES_PER_SOURCE + line

    def take(self, table: Table, name: str) -> None:
        self._take(table, f"{self.position(0)} + line")
        self.sources.append(name)
        self.db.execute("DROP TABLE staged; DROP TABLE staged_bad")

    def withdraw(self, position: int) -> None:
        """Undo the taking of one line."""
        self.db.execute(f"""
            DELETE FROM arrived_labels WHERE position = {position} OR beside = {position};
            DELETE FROM arrived_predictions WHERE position = {position}""")

    def number_rows(self) -> None:
        """Rows with no id get their number in order of arrival, among those set aside too."""
        if not first_row(self.db, "FROM arrived_predictions WHERE id IS NULL LIMIT 1"):
            return
        mixed = first_row(self.db, "FROM arrived_predictions WHERE id NOT NULL LIMIT 1")
        numbers = f"""(
            SELECT position, '{"row " * bool(mixed)}' || row_number() OVER (ORDER BY position) AS id
            FROM (SELECT position FROM arrived_predictions UNION ALL SELECT position FROM refused)
        )"""
        for table in ("arrived_predictions", "arrived_labels"):
            self.db.execute(f"""UPDATE {table} a SET id = n.id FROM {numbers} n
                WHERE a.id IS NULL AND a.position = n.position""")

    def ids(self, size: int) -> Iterator[list[str]]:
        """The ids that have arrived, sorted, a batch at a time."""
        both = "SELECT id FROM arrived_predictions UNION SELECT id FROM arrived_labels ORDER BY id"
        for batch in self.stream(both, size):
            yield batch["id"].to_pylist()

    def recall(self, rows: pa.RecordBatch) -> None:
        """Take rows of the store."""
        pointers = (name.replace("~", "~0").replace("/", "~1") for name in self.layout.segments)
        cell = "".join(f"segments ->> {literal('/' + pointer)}, " for pointer in pointers)
        self.db.register("recalled", pa.Table.from_batches([rows]))
        self.db.execute(f"""
            INSERT INTO stored
            SELECT id, ts, score, CASE WHEN score NOT NULL THEN coalesce(version, '') END, {cell}
                anchor, amount, served, CASE WHEN score NOT NULL THEN blocked IS NULL END,
                label, labelled_at, earlier::JSON::BIGINT[][], segments
            FROM recalled""")
        self.db.unregister("recalled")

    def merge(self) -> None:
        self._drop_repeats()
        self._settle_labels()
        # A prediction sent again can only fill in what was not read the first time.
        columns = (*self.fields, "observable")
        filled = ", ".join(f"coalesce(s.{name}, a.{name}) AS {name}" for name in columns)
        news = " OR ".join(f"(s.{name} IS NULL AND a.{name} NOT NULL)" for name in self.fields)
        self.db.execute(f"""
            CREATE TABLE merged AS
            SELECT id, {filled}, l.label, l.labelled_at, l.earlier, s.segments,
                s.id NOT NULL AS was_stored
            FROM arrived_predictions a FULL JOIN stored s USING (id) FULL JOIN settled l USING (id)
            WHERE {news} OR l.label IS DISTINCT FROM s.label
                OR l.labelled_at IS DISTINCT FROM s.labelled_at
                OR l.earlier IS DISTINCT FROM s.earlier;
            DROP VIEW settled; DROP VIEW statements;
            DELETE FROM stored WHERE id NOT IN (SELECT id FROM merged WHERE was_stored);
        """)

    def clear(self) -> None:
        """Make way for the next slice of ids. What was set aside or shelved stays."""
        for name in ("arrived_predictions", "arrived_labels", "stored"):
            self.db.execute(f"CREATE OR REPLACE TABLE {name} AS FROM {name} LIMIT 0")
        self.db.execute("DROP TABLE IF EXISTS merged; DROP TABLE IF EXISTS repeated")

    def counts(self, table: str) -> tuple[int, int, int]:
        """The predictions and labels in `stored` or `merged`, and the labels with no prediction."""
        counts = "count(score), count(label), count(*) - count(score)"
        return first_row(self.db, f"SELECT {counts} FROM {table}")

    def set_aside(self, size: int) -> Iterator[list[dict[str, Any]]]:
        """The rows set aside, as the store keeps them, a batch at a time."""
        query = f"""
            SELECT md5(feed || content) AS digest, feed, content, position // {_LINES_PER_SOURCE}
                AS source, position % {_LINES_PER_SOURCE} AS line, reason
            FROM refused QUALIFY position = min(position) OVER (PARTITION BY digest)
            ORDER BY position"""
        for batch in self.stream(query, size):
            yield [row | {"source": self.sources[row["source"]]} for row in batch.to_pylist()]

    def stream(self, query: str, size: int) -> Iterator[pa.RecordBatch]:
        """A query's rows, on a cursor of their own so that other statements can run meanwhile."""
        with self.db.cursor() as cursor:
            yield from (batch for batch in cursor.sql(query).to_arrow_reader(size) if len(batch))

    def _limit_versions(self, name: str) -> None:
        (versions,) = first_row(self.db, "SELECT count(DISTINCT version) FROM staged")
        if versions > MAX_VERSIONS:
            raise InputError(
                f"{name}: the column `version` has {versions:,} values, over the limit of"
                f" {MAX_VERSIONS}; it must hold the model's version, so rename it if it does not"
            )

    def _take(self, table: Table, position: str) -> None:
        labels, ts, beside = position, "ts", "NULL"
        if table == "predictions":
            self.db.execute(f"""INSERT INTO arrived_predictions
                SELECT {position}, id, {", ".join(self.fields)}, observable FROM staged""")
            labels = position if self.model.labels is None else str(_INLINE)
            ts, beside = "NULL", position
        self.db.execute(f"""
            INSERT INTO arrived_labels
            SELECT {labels}, id, {ts}, label, {beside}
            FROM staged WHERE label NOT NULL;
            INSERT INTO refused SELECT '{table}', {position}, reason, "row" FROM staged_bad;
        """)

    def _drop_repeats(self) -> None:
        """An id's first prediction stands. One that contradicts it is set aside, label and all."""
        named = zip(self.layout.segments, self.layout.cell, strict=True)
        segments = "".join(f", {literal(name)}, a.{key}" for name, key in named)
        self.db.execute(f"""
            CREATE TABLE firsts AS
            SELECT id, {_STORED} AS position, ts, score FROM stored WHERE score NOT NULL
            UNION ALL
            SELECT id, position, ts, score FROM arrived_predictions
            SEMI JOIN (
                SELECT id, min(position) AS position FROM arrived_predictions
                GROUP BY id HAVING count(*) > 1
            ) USING (id, position)
            WHERE id NOT IN (SELECT id FROM stored WHERE score NOT NULL);

            CREATE TABLE repeats AS
            SELECT a.*, {contradicts("a", "f")} AS differs
            FROM arrived_predictions a JOIN firsts f USING (id);

            INSERT INTO refused
            SELECT 'predictions', a.position, '{CONTRADICTED}', json_merge_patch(
                json_object('id', a.id, 'timestamp', make_timestamp(a.ts)::VARCHAR,
                    'score', score::VARCHAR, 'version', version {segments}),
                json_object('label', label::BOOLEAN::VARCHAR))
            FROM repeats a LEFT JOIN arrived_labels l ON l.beside = a.position WHERE differs;

            DELETE FROM arrived_labels WHERE beside IN (SELECT position FROM repeats WHERE differs);

            DELETE FROM arrived_predictions WHERE position IN (
                SELECT position FROM repeats
                QUALIFY differs
                    OR position > min(position) FILTER (NOT differs) OVER (PARTITION BY id)
            );
            DROP TABLE firsts; DROP TABLE repeats;
        """)

    def _settle_labels(self) -> None:
        """The view `settled`: each id's latest label, and the ones that it corrected.

        Labels count in the order of their timestamps. One that has none takes the latest among
        those that came before it, and of two with the same time the later arrival stands.
        """
        self.db.execute(f"""
            CREATE VIEW statements AS
            SELECT position, id, ts, label FROM arrived_labels
            UNION ALL SELECT {_STORED}, id, labelled_at, label FROM stored WHERE label NOT NULL
            UNION ALL SELECT {_STORED}, id, pair[1], pair[2]::TINYINT
                FROM (SELECT id, unnest(earlier) AS pair FROM stored);

            CREATE TABLE repeated AS SELECT id FROM statements GROUP BY id HAVING count(*) > 1;

            CREATE VIEW settled AS
            WITH dated AS (
                SELECT position, id, label, coalesce(ts, max(ts) OVER (
                    PARTITION BY id ORDER BY position, ts NULLS FIRST ROWS UNBOUNDED PRECEDING
                )) AS ts
                FROM statements SEMI JOIN repeated USING (id)
            ), standing AS (
                SELECT id, ts, arg_max(label, position) AS label FROM dated GROUP BY id, ts
            ), telling AS (
                SELECT *, lead(id) OVER by_time IS NULL AS latest FROM standing
                WINDOW by_time AS (PARTITION BY id ORDER BY ts NULLS FIRST)
                QUALIFY latest OR label IS DISTINCT FROM lag(label) OVER by_time
            )
            SELECT id, label, ts AS labelled_at, NULL::BIGINT[][] AS earlier
            FROM statements ANTI JOIN repeated USING (id)
            UNION ALL
            SELECT t.id, t.label, t.ts, e.earlier FROM telling t LEFT JOIN (
                SELECT id, list([ts, label] ORDER BY ts NULLS FIRST) AS earlier
                FROM telling WHERE NOT latest GROUP BY id
            ) e USING (id) WHERE latest;
        """)
