"""A private SQLite file in which a model's first rows are stored, to be copied in at once.

SQLite has one writer. Merging and rolling up years of rows would keep all others waiting, and
copying the result takes a small part of that time.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine, text
from sqlalchemy.exc import OperationalError

from calwatch.errors import StoreError
from calwatch.store import bulk
from calwatch.store.database import Store
from calwatch.store.models import ModelRecord
from calwatch.store.schema import metadata, models, rollups

_DEFINITIONS = text(f"""SELECT sql FROM sqlite_master
    WHERE tbl_name IN {tuple(metadata.tables)} AND sql NOT NULL ORDER BY type DESC""")
_OF_THE_ROWS = "vocabulary, predictions, labels, unmatched, labels_to, latest_labels, wake_at"


@contextmanager
def write(store: Store, path: Path, record: ModelRecord) -> Iterator[Connection]:
    """A transaction on a new draft, which holds only this record."""
    # The store's own definitions, since migrations decide the order of its columns.
    with store.read() as source:
        tables = source.scalars(_DEFINITIONS).all()
    engine = create_engine(URL.create("sqlite", database=str(path)), poolclass=NullPool)
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = OFF")
            connection.exec_driver_sql("PRAGMA synchronous = OFF")
            for definition in tables:
                connection.exec_driver_sql(definition)
            connection.execute(models.insert(), vars(record))
            yield connection
    except (OperationalError, sqlite3.OperationalError) as error:
        cause = getattr(error, "orig", error)
        raise StoreError(f"the temporary folder cannot be written: {cause}") from None


def adopt(connection: Connection, path: Path) -> None:
    """Copy a draft into a SQLite store in which its model has no rows."""
    connection.detach()  # from the pool, since the draft stays attached until it is closed
    connection.exec_driver_sql("ATTACH ? AS draft", (str(path),))
    for table in (*bulk.TABLES, rollups):
        # With `*`, SQLite copies the records without decoding them.
        connection.exec_driver_sql(f"INSERT INTO main.{table} SELECT * FROM draft.{table}")
    connection.exec_driver_sql(f"""
        UPDATE main.models SET ({_OF_THE_ROWS}) = (SELECT {_OF_THE_ROWS} FROM draft.models)
        WHERE name = (SELECT name FROM draft.models)""")
