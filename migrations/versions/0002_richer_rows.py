"""Weights, counts, subjects, several versions for one id, and how each row was read.

No row is rewritten. Only the new index reads them, once.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("readings", "latest_labels"):
        op.add_column("models", sa.Column(name, sa.JSON(), nullable=False, server_default="[]"))
    for column in (sa.Column("place", sa.Integer()), *_new_columns()):
        op.add_column("predictions", column)
    op.create_table(
        "other_versions",
        sa.Column("model", sa.Integer(), primary_key=True),
        sa.Column("id", _KEY, primary_key=True),
        sa.Column("place", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.BigInteger()) for name in ("ts", "anchor", "labelled_at")),
        *(sa.Column(name, sa.Double()) for name in ("score", "amount", "served")),
        *(sa.Column(name, sa.Text()) for name in ("version", "segments", "earlier")),
        *(sa.Column(name, sa.SmallInteger()) for name in ("blocked", "label")),
        *_new_columns(),
        sqlite_with_rowid=False,
    )
    where = sa.text("leads IS NOT NULL")
    for table in ("predictions", "other_versions"):
        name = f"{table}_by_window"
        op.create_index(name, table, ["model", "leads"], sqlite_where=where, postgresql_where=where)
    op.add_column("retired", sa.Column("time_check", sa.SmallInteger()))
    op.add_column("retired", sa.Column("positives", sa.BigInteger()))
    # It was the latest of all label times, so one stray label may have set it.
    op.execute("UPDATE models SET labels_to = NULL")
    # Each version was judged alone. A model with several is judged again, to find its lines.
    op.execute(
        "UPDATE models SET generation = generation + 1 WHERE name IN"
        " (SELECT model FROM tracks GROUP BY model HAVING count(*) >= 3)"
    )


def _new_columns() -> list[sa.Column[Any]]:
    return [
        *(sa.Column(name, sa.SmallInteger()) for name in ("reading", "label_reading")),
        *(sa.Column(name, sa.BigInteger()) for name in ("trials", "positives", "leads")),
        sa.Column("subject", sa.Text()),
        sa.Column("sample_weight", sa.Double()),
    ]
