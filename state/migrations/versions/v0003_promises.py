"""The order of runs, waits for a provider, and presumed spend."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _order_of_runs()
    _provider_waits()
    _presumed_spend()


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), server_default="0", nullable=False)


def _partial_index(name: str, table: str, *columns: str, where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _order_of_runs() -> None:
    op.add_column("runs", _counter("priority"))
    op.add_column("runs", sa.Column("keeps_slot", sa.Boolean(), server_default=sa.text("false"), nullable=False))
    op.execute(
        """UPDATE runs SET priority = CASE WHEN steps > 0 OR (open AND parent IS NOT NULL) THEN 2 ELSE 1 END
        WHERE ended_at IS NULL AND (steps > 0 OR parent IS NOT NULL)"""
    )
    columns = ("agent", "priority", "ready_at", "number")
    _partial_index("runs_ready_first", "runs", *columns, where="priority > 0 AND ready_at IS NOT NULL")
    _partial_index("runs_keeping_slots", "runs", "agent", where="keeps_slot")


def _provider_waits() -> None:
    op.add_column("runs", sa.Column("awaited_models", sa.String()))
    columns = ("awaited_models", "priority", "not_before")
    _partial_index("runs_in_outage", "runs", *columns, where="awaited_models IS NOT NULL AND ready_at IS NULL")


def _presumed_spend() -> None:
    op.add_column("spend", _counter("presumed_tokens"))
    op.add_column("spend", _counter("presumed_nanos"))
    op.add_column("spend", sa.Column("throttled_until", sa.Double(), server_default="0", nullable=False))
