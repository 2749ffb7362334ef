"""Alembic revisions of the store, applied on start. Revisions are numbered 0001, 0002, ..."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection


def configuration(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(connection: Connection) -> None:
    """Apply every missing revision, within the connection's transaction."""
    command.upgrade(configuration(connection), "head")
