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
from calwatch.ingest.readings import UNCHANGED, Readings
from calwatch.rollups.layout import Layout
from calwatch.tables import Reading, Source, Staged, literal, stage
from calwatch.tables.headers import NoIdsError
from calwatch.tables.raw import Partition
from calwatch.tables.reading import Table
from calwatch.tables.sql import first_row

MEMORY = "160MB"
"""What DuckDB may hold during ingest; the rest spills to the temporary folder."""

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
        self.reread: set[tuple[Table, str]] = set()
        """The sources that bring again all that they brought under other settings."""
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
                label TINYINT, labelled_at BIGINT, earlier BIGINT[][], segments VARCHAR,
                reading SMALLINT, label_reading SMALLINT);
            CREATE TABLE refused (feed VARCHAR, position BIGINT, reason VARCHAR, content VARCHAR);
        """)

    def add(self, table: Table, source: Source, name: str) -> Staged:
        """Take a file or batch. If it is refused with an InputError, nothing of it is taken."""
        staged = self.stage(table, source, name)
        self.take(table, name)
        return staged

    def stage(
        self,
        table: Table,
        source: Source,
        name: str,
        reading: Reading | None = None,
        partition: Partition | None = None,
    ) -> Staged:
        """Read a source into the tables `staged` and `staged_bad`, in place of any earlier one."""
        reading = reading or self.model.reading
        read = partial(
            stage,
            self.db,
            source,
            table,
            reading,
            "staged",
            name=name,
            partition=partition,
            keep_blank=True,
        )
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
        self._take(table, f"{self.position(0)} + line", (table, name) in self.reread)
        self.sources.append(name)
        self.db.execute("DROP TABLE staged; DROP TABLE staged_bad")

    def is_reread(self) -> str:
        """An SQL condition on an arrival: its source is one of `reread`."""
        names = {name for _, name in self.reread}
        numbers = [number for number, name in enumerate(self.sources) if name in names]
        return f"position // {_LINES_PER_SOURCE} IN {numbers}"

    def refuse_predictions(self, positions: str, reason: str) -> None:
        """Set aside the predictions whose positions a query gives, with any label beside them."""
        named = zip(self.layout.segments, self.layout.cell, strict=True)
        segments = "".join(f", {literal(name)}, a.{key}" for name, key in named)
        self.db.execute(f"""
            INSERT INTO refused
            SELECT 'predictions', a.position, {literal(reason)}, json_merge_patch(
                json_object('id', a.id, 'timestamp', make_timestamp(a.ts)::VARCHAR,
                    'score', score::VARCHAR, 'version', version {segments}),
                json_object('label', label::BOOLEAN::VARCHAR))
            FROM arrived_predictions a LEFT JOIN arrived_labels l ON l.beside = a.position
            WHERE a.position IN ({positions});
            DELETE FROM arrived_labels WHERE beside IN ({positions});
            DELETE FROM arrived_predictions WHERE position IN ({positions})""")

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
                label, labelled_at, earlier::JSON::BIGINT[][], segments,
                coalesce(reading, 0), coalesce(label_reading, 0)
            FROM recalled""")
        self.db.unregister("recalled")

    def merge(self, readings: Readings = UNCHANGED) -> None:
        self.db.execute("""CREATE OR REPLACE TABLE twice AS
            SELECT id FROM arrived_predictions GROUP BY id HAVING count(*) > 1""")
        known = "FROM twice UNION ALL SELECT id FROM stored WHERE score NOT NULL"
        if first_row(self.db, f"FROM arrived_predictions WHERE id IN ({known}) LIMIT 1"):
            self._drop_contradictions(readings)
            self._combine_repeats()
        self._settle_labels(readings)
        values = {name: self._merged(name, readings) for name in (*self.fields, "observable")}
        values |= {name: f"l.{name}" for name in ("label", "labelled_at", "earlier")}
        values["reading"] = f"if(a.id IS NULL, coalesce(s.reading, 0), {readings.present})"
        changed = " OR ".join(f"({sql}) IS DISTINCT FROM s.{name}" for name, sql in values.items())
        self.db.execute(f"""
            CREATE TABLE merged AS
            SELECT id, {", ".join(f"{sql} AS {name}" for name, sql in values.items())}, s.segments,
                CASE WHEN l.id IS NULL THEN 0
                    WHEN s.label IS NULL OR id IN (FROM relabelled) THEN {readings.present}
                    ELSE s.label_reading END AS label_reading,
                s.id NOT NULL AS was_stored
            FROM arrived_predictions a FULL JOIN stored s USING (id) FULL JOIN settled l USING (id)
            WHERE s.id IS NULL OR {changed} OR id IN (FROM relabelled);
            DROP VIEW settled; DROP VIEW statements; DROP TABLE relabelled;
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

    def _take(self, table: Table, position: str, reread: bool) -> None:
        """A blank label is taken only where it may have to withdraw one that was misread."""
        labels, ts, beside = position, "ts", "NULL"
        blanks = reread and (table == "labels" or self.model.labels is None)
        if table == "predictions":
            self.db.execute(f"""INSERT INTO arrived_predictions
                SELECT {position}, id, {", ".join(self.fields)}, observable FROM staged""")
            labels = position if self.model.labels is None else str(_INLINE)
            ts, beside = "NULL", position
        self.db.execute(f"""
            INSERT INTO arrived_labels
            SELECT {labels}, id, {ts}, label, {beside}
            FROM staged WHERE label NOT NULL OR {blanks};
            INSERT INTO refused SELECT '{table}', {position}, reason, "row" FROM staged_bad;
        """)

    def _merged(self, name: str, readings: Readings) -> str:
        """A prediction sent again fills in what was left blank, and replaces what was misread."""
        filled = f"coalesce(s.{name}, a.{name})"
        if name == "observable":
            filled = "least(s.observable, a.observable)"
        elif name in ("version", *self.layout.cell):
            filled = f"coalesce(nullif(s.{name}, ''), a.{name}, s.{name})"
        misread = readings.misread("segments" if name in self.layout.cell else name)
        return f"if(a.id NOT NULL AND {misread}, a.{name}, {filled})"

    def _drop_contradictions(self, readings: Readings) -> None:
        """An id's first prediction stands, as far as it was read under the present settings."""
        self.db.execute(f"""
            CREATE TABLE contradictions AS
            WITH standing AS (
                SELECT id, if({readings.misread("ts")}, NULL, ts) AS ts,
                    if({readings.misread("score")}, NULL, score) AS score
                FROM stored s WHERE score NOT NULL
            ), firsts AS (
                SELECT id, coalesce(min(s.ts), arg_min(a.ts, position)) AS ts,
                    coalesce(min(s.score), arg_min(a.score, position)) AS score
                FROM arrived_predictions a LEFT JOIN standing s USING (id)
                WHERE {contradicts("a", "s")} IS NOT TRUE AND id IN (FROM twice)
                GROUP BY id
            )
            SELECT position FROM arrived_predictions a
            JOIN (FROM standing UNION ALL FROM firsts) f USING (id) WHERE {contradicts("a", "f")}
        """)
        if first_row(self.db, "FROM contradictions LIMIT 1"):
            self.refuse_predictions("FROM contradictions", CONTRADICTED)
        self.db.execute("DROP TABLE contradictions")

    def _combine_repeats(self) -> None:
        """Leave one prediction for each id, with the first value that came in each column."""
        if not first_row(self.db, "FROM twice LIMIT 1"):
            return
        firsts = ", ".join(
            f"arg_min({name}, ({name} IS NOT DISTINCT FROM '', position))"
            if name in ("version", *self.layout.cell)
            else f"arg_min({name}, position)"
            for name in self.fields
        )
        self.db.execute(f"""
            CREATE TABLE combined AS
            SELECT min(position), id, {firsts}, bool_and(observable)
            FROM arrived_predictions WHERE id IN (FROM twice) GROUP BY id;
            DELETE FROM arrived_predictions WHERE id IN (SELECT id FROM combined);
            INSERT INTO arrived_predictions FROM combined;
            DROP TABLE combined""")

    def _settle_labels(self, readings: Readings) -> None:
        """The view `settled`: each id's latest label, and the ones that it corrected.

        Labels count in the order of their timestamps. One that has none takes the latest among
        those that came before it, and of two with the same time the later arrival stands. Stored
        labels that were misread give way to those that come again: their ids are in `relabelled`.
        """
        wrong_column = readings.misread("label_header", "label_reading")
        wrong_value = readings.misread("label", "label_reading")
        wrong_time = readings.misread("labelled_at", "label_reading")
        self.db.execute(f"""
            CREATE TABLE relabelled AS
            SELECT id FROM stored s JOIN arrived_labels a USING (id) WHERE s.label NOT NULL
                AND if(a.label IS NULL, {wrong_column} AND score NOT NULL,
                    {wrong_value} OR {wrong_time} AND labelled_at NOT NULL AND a.ts NOT NULL);

            CREATE VIEW statements AS
            WITH standing AS NOT MATERIALIZED (FROM stored ANTI JOIN relabelled USING (id))
            SELECT position, id, ts, label FROM arrived_labels WHERE label NOT NULL
            UNION ALL SELECT {_STORED}, id, labelled_at, label FROM standing WHERE label NOT NULL
            UNION ALL SELECT {_STORED}, id, pair[1], pair[2]::TINYINT
                FROM (SELECT id, unnest(earlier) AS pair FROM standing);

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
