"""Homes with a past. The daemon makes one real run, and SQL copies its rows as often as is wanted."""

import sqlite3
import time
from contextlib import closing
from typing import Any

from . import sender
from .bench import Bench
from .contenders import Wakeful

DAY = 86400
_RUN_ID = "printf('%08x%08x', n * 2654435761 % 4294967296, n)"


def with_history(bench: Bench, agents: int, runs: int, events: int) -> Wakeful:
    """Half of the runs and events are `bench`'s. They are spread over the last 80 days."""
    home = Wakeful(bench).start()
    home.run(1)
    home.stop()
    _add_cron_agents(home, agents)
    agent = f"CASE n % 2 WHEN 0 THEN 'bench' ELSE 'agent-' || (n / 2 % {agents}) END"
    _copy_run(home, runs, agent, age=f"{80.0 * DAY} * ({runs} - n) / {runs}")
    filtered = {"fate": "'filtered'", "reason": "'the filter does not hold'", "run_id": "NULL"}
    at = f"at - {80.0 * DAY} * ({events - runs} - n) / {events - runs}"
    _copy(home, "events", events - runs, number="NULL", id=_RUN_ID, key="'other-' || n", agent=agent, at=at, **filtered)
    return home


def with_sleepers(bench: Bench, agents: int, runs: int) -> Wakeful:
    home = Wakeful(bench, "sleeper").start()
    sender.send(home.port, "bench", 1)
    home.expect("run waiting")
    home.stop()
    _add_cron_agents(home, agents)
    _copy_run(home, runs, f"'agent-' || (n % {agents})", age="0")
    return home


def ask(home: Wakeful, sql: str) -> Any:
    with closing(sqlite3.connect(home.database)) as connection:
        return connection.execute(sql).fetchone()[0]


def _add_cron_agents(home: Wakeful, count: int) -> None:
    for n in range(count):  # Daily, at hours that keep clear of the measure.
        hour = (time.gmtime().tm_hour + 2 + n // 60 % 20) % 24
        home.agent(f"agent-{n}", description=f"Job {n}", triggers=[{"cron": f"{n % 60} {hour} * * *"}])


def _copy_run(home: Wakeful, count: int, agent: str, age: str) -> None:
    times = {name: f"{name} - {age}" for name in ("created_at", "started_at", "ended_at", "not_before")}
    _copy(home, "runs", count, number="n + 1", id=_RUN_ID, agent=agent, thread=_RUN_ID, **times)
    _copy(home, "journal", count, run="n + 1", at=f"at - {age}")
    _copy(home, "threads", count, agent=agent, key=_RUN_ID, head=f"CASE WHEN head IS NOT NULL THEN {_RUN_ID} END")
    _copy(home, "events", count, number="NULL", id=_RUN_ID, key="n", agent=agent, run_id=_RUN_ID, at=f"at - {age}")


def _copy(home: Wakeful, table: str, count: int, **changed: str) -> None:
    """Repeat the real run's rows for n from 1 to `count`, with some columns given by expressions."""
    with closing(sqlite3.connect(home.database)) as connection, connection:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        columns = [column[1] for column in connection.execute(f"PRAGMA table_info({table})")]
        originals = "WHERE number = 1" if table == "events" else ""
        connection.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table} {originals}")
        values = ", ".join(changed.get(name, f'"{name}"') for name in columns)
        connection.execute(
            f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            INSERT INTO {table} SELECT {values} FROM numbers CROSS JOIN original"""
        )
