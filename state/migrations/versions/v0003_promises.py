"""The order of runs, waits for a provider, and presumed spend."""

import hashlib
import posixpath

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _tool_tables()
    _order_of_runs()
    _provider_waits()
    _presumed_spend()
    _default_token_limits()
    _decisions_renames_and_restores()
    _received_files()
    _trigger_edits()
    _clock_steps()
    _numbers_are_not_reused()
    _prepaid_calls()


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), server_default="0", nullable=False)


def _partial_index(name: str, table: str, *columns: str, where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _tool_tables() -> None:
    op.create_table(
        "oauth_values",
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("value", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Double()),
    )
    op.create_table(
        "mcp_listings",
        sa.Column("server", sa.String(), primary_key=True),
        sa.Column("source", sa.String(), nullable=False),
        sa.Column("body", sa.String(), nullable=False),
    )
    op.create_table(
        "result_files",
        sa.Column("run", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("call", sa.String(), primary_key=True),
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )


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


def _prepaid_calls() -> None:
    op.add_column("spend", sa.Column("bill_due", sa.Double(), server_default="0", nullable=False))


def _presumed_spend() -> None:
    for unit in ("tokens", "nanos"):
        op.add_column("runs", _counter(f"presumed_{unit}"))
        op.add_column("spend", _counter(f"presumed_{unit}"))
        op.add_column("spend", _counter(f"delegated_presumed_{unit}"))
    op.add_column("spend", sa.Column("throttled_until", sa.Double(), server_default="0", nullable=False))


def _default_token_limits() -> None:
    op.add_column("runs", sa.Column("default_tokens", sa.Boolean(), server_default=sa.text("false"), nullable=False))
    op.add_column("spend", _counter("paid_tokens"))
    op.execute("UPDATE spend SET paid_tokens = tokens WHERE nanos > 0")


def _received_files() -> None:
    table = op.create_table(
        "received_files",
        sa.Column("agent", sa.String(), primary_key=True),
        sa.Column("path", sa.String(), primary_key=True),
        sa.Column("location", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("stamp", "signature", "digest", "owed")),
        sa.Column("absent", sa.Boolean(), server_default=sa.text("false"), nullable=False),
    )
    op.create_index("received_files_by_location", "received_files", ["location"])
    op.create_index("received_files_by_stamp", "received_files", ["stamp", "digest"])
    # Every earlier spelling of a watch has left its rows. The one with the latest change time knows a file best.
    seen = op.get_bind().execute(sa.text("SELECT agent, path, signature, digest, absent_at FROM seen_files")).all()
    files = {}
    for row in sorted(seen, key=lambda row: (int(row.signature.split()[1]), row.absent_at is not None)):
        modified, _, size, _ = row.signature.split()
        stamp = f"{modified} {size} {posixpath.basename(row.path)}"
        files[row.agent, row.path] = {
            "agent": row.agent,
            "path": row.path,
            "location": row.path if row.path.startswith("/") else "",
            "stamp": stamp if len(stamp) <= 500 else f"{stamp[:400]}…{hashlib.sha256(stamp.encode()).hexdigest()}",
            "signature": row.signature,
            "digest": row.digest,
            "owed": "[]",
            "absent": row.absent_at is not None,
        }
    op.bulk_insert(table, list(files.values()))


def _trigger_edits() -> None:
    op.create_table(
        "served_triggers",
        *(sa.Column(name, sa.String(), primary_key=True) for name in ("agent", "trigger", "home")),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("node", "traits")),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("retired", sa.Boolean(), server_default=sa.text("false"), nullable=False),
    )
    # In this order, the index also finds a key that came to the agent under another trigger's name.
    op.drop_index("events_once", "events")
    keyed = sa.text("key IS NOT NULL")
    op.create_index(
        "events_once", "events", ["agent", "key", "trigger"], unique=True, sqlite_where=keyed, postgresql_where=keyed
    )


def _clock_steps() -> None:
    op.create_table(
        "clock_marks",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("at", "leap")),
        sa.Column("warning", sa.String()),
    )
    op.execute("INSERT INTO clock_marks (at, leap) SELECT at, 0 FROM receipts ORDER BY at DESC LIMIT 1")
    op.add_column("wakes", sa.Column("made_at", sa.Double()))


def _decisions_renames_and_restores() -> None:
    op.add_column("runs", sa.Column("quarantine", sa.String()))
    _partial_index("runs_in_quarantine", "runs", "number", where="quarantine IS NOT NULL")
    op.add_column("agents", sa.Column("removed_source", sa.Text()))
    op.add_column("agents", sa.Column("renamed_to", sa.String()))
    for name in ("renaming", "reported_stranded"):
        op.add_column("agents", sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False))
    op.create_table(
        "node_agents",
        sa.Column("node", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("home", "enabled", "present", "known")),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_table(
        "marks",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("detail", sa.String(), nullable=False),
    )


def _numbers_are_not_reused() -> None:
    """Give runs and events AUTOINCREMENT. It leaves the rows as they are, so SQLite allows an edit of the schema.

    The other way, a copy of both tables, would need as much free disk as they fill.
    """
    execute = op.get_bind().exec_driver_sql
    if op.get_bind().dialect.name != "sqlite":
        return
    version = execute("PRAGMA schema_version").scalar_one()
    execute("PRAGMA writable_schema = ON")
    execute(
        """UPDATE sqlite_master SET sql = REPLACE(sql, 'PRIMARY KEY (number)', 'PRIMARY KEY (number AUTOINCREMENT)')
        WHERE type = 'table' AND name IN ('runs', 'events')"""
    )
    execute(f"PRAGMA schema_version = {version + 1}")
    execute("PRAGMA writable_schema = RESET")
    for table in ("runs", "events"):
        execute(f"INSERT INTO sqlite_sequence (name, seq) SELECT '{table}', COALESCE(MAX(number), 0) FROM {table}")
