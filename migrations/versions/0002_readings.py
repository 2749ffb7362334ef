"""Under which settings each row was read, and what is needed to tell a stray or reused row."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("readings", "latest_labels"):
        op.add_column("models", sa.Column(name, sa.JSON(), nullable=False, server_default="[]"))
    for name in ("reading", "label_reading"):
        op.add_column("predictions", sa.Column(name, sa.SmallInteger()))
    op.add_column("retired", sa.Column("time_check", sa.SmallInteger()))
    # It was the latest of all label times, so one stray label may have set it.
    op.execute("UPDATE models SET labels_to = NULL")
