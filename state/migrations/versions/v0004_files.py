"""The files that runs hand in, and the subjects of notifications."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "run_files",
        sa.Column("run", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("call", sa.String(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("listing", sa.String(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
    op.add_column("runs", sa.Column("files", sa.String()))
    op.add_column("subscriptions", sa.Column("subject", sa.String()))
    op.add_column("outbox", sa.Column("subject", sa.String()))
