"""A database that holds a user's predictions and labels."""

import uuid
from contextlib import contextmanager

from sqlalchemy import NullPool, create_engine, make_url


class Upstream:
    def __init__(self, url, read_through=None, schema=None):
        """calwatch reads it at `read_through`, if that is given."""
        self.url, self.schema = read_through or url, schema
        self.engine = create_engine(url, poolclass=NullPool)
        if schema:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(f"CREATE SCHEMA {schema}")

    def source(self, table, **more):
        return {"url": self.url, "table": f"{self.schema}.{table}" if self.schema else table} | more

    @property
    def sources(self):
        return {table: self.source(table) for table in ("predictions", "labels")}

    @contextmanager
    def transaction(self):
        with self.engine.begin() as connection:
            if self.schema:
                connection.exec_driver_sql(f"SET search_path = {self.schema}")
            yield connection

    def execute(self, sql):
        with self.transaction() as connection:
            connection.exec_driver_sql(sql)

    def insert(self, table, frame):
        with self.transaction() as connection:
            if connection.dialect.name != "postgresql":
                frame.to_sql(table, connection, if_exists="append", index=False)
                return
            frame[:0].to_sql(table, connection, if_exists="append", index=False)
            names = ", ".join(f'"{name}"' for name in frame)
            into = f'COPY "{table}" ({names}) FROM STDIN (FORMAT csv)'
            with connection.connection.cursor().copy(into) as copy:
                copy.write(frame.to_csv(index=False, header=False))

    def feed(self, predictions, labels):
        self.insert("predictions", predictions)
        self.insert("labels", labels)
        return self


@contextmanager
def new_database(server):
    """The URL of a new, empty database on a PostgreSQL server."""
    server = make_url(server).set(drivername="postgresql+psycopg")
    name = f"calwatch_{uuid.uuid4().hex}"
    engine = create_engine(server, isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    try:
        yield server.set(database=name).render_as_string(hide_password=False)
    finally:
        with engine.connect() as connection:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
