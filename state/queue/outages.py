"""Runs that wait for a provider. During an outage they have no timer, and are woken a few at a time."""

from collections.abc import Mapping, Sequence

from ..db.transaction import Tx
from ..rows import RunRow
from ..types import Priority, Topic

_ASLEEP = "awaited_models IS NOT NULL AND ready_at IS NULL"


def wait_for(tx: Tx, run: RunRow, models: Sequence[str], not_before: float, *, has_timer: bool) -> None:
    """Note which models the run, which is about to be suspended, waits for."""
    sql = "UPDATE runs SET awaited_models = :models, not_before = :not_before WHERE number = :number"
    tx.execute(sql, number=run.number, models=" ".join(models), not_before=not_before)
    if not has_timer:
        tx.signal(Topic.OUTAGE)


def awaited(tx: Tx) -> dict[tuple[str, ...], float]:
    """Return each list of models that sleeping runs wait for, with the earliest time at which one of them may try."""
    found, models = {}, ""
    following = f"SELECT MIN(awaited_models) FROM runs WHERE {_ASLEEP} AND awaited_models > :models"
    earliest = f"SELECT MIN(not_before) FROM runs WHERE {_ASLEEP} AND awaited_models = :models AND priority = :priority"
    while models := tx.value(following, models=models):
        times = [tx.value(earliest, models=models, priority=int(priority)) for priority in Priority]
        found[tuple(models.split())] = min((at for at in times if at is not None), default=tx.now)
    return found


def wake(tx: Tx, models: Sequence[str], count: int) -> None:
    """Make up to `count` of the runs that wait for these models ready: begun ones first, then by their last try."""
    for priority in sorted(Priority, reverse=True):
        agents = tx.column(
            f"""UPDATE runs SET ready_at = :now WHERE number IN (
            SELECT number FROM runs WHERE {_ASLEEP} AND awaited_models = :models AND priority = :priority
            AND not_before <= :now ORDER BY not_before LIMIT :count {tx.skip_locked}) RETURNING agent""",
            models=" ".join(models),
            priority=int(priority),
            count=count,
            now=tx.now,
        )
        count -= len(agents)
        for agent in set(agents):
            tx.signal(Topic.READY, agent, tx.now)


def reconsider(tx: Tx, models_by_agent: Mapping[str, Sequence[str]]) -> None:
    """Wake the runs whose agent's file now names a model that they do not wait for."""
    waiting = "status = 'waiting' AND awaited_models IS NOT NULL"
    for agent, models in tx.rows(f"SELECT DISTINCT agent, awaited_models FROM runs WHERE {waiting}"):
        if not set(models_by_agent.get(agent, ())) <= set(models.split()):
            sql = f"UPDATE runs SET ready_at = :now WHERE {waiting} AND agent = :agent AND awaited_models = :models"
            tx.execute(sql, agent=agent, models=models, now=tx.now)
            tx.signal(Topic.READY, agent, tx.now)
