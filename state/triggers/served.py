"""Which triggers each home serves or has served. It tells an edit from a new trigger, and a removal from a lack.

Homes matter only on a shared database, where a node may lack an agent that another one has.
"""

import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from ..db.transaction import Tx
from ..rows import ServedTriggerRow
from ..stored import Stored, key
from .keys import TriggerKey

HOME_EXPIRES_AFTER = 7 * 86400
"""A home that no daemon has served for this long, such as that of a replaced container, no longer counts."""


class Traits(Stored):
    """What a trigger is recognised by when its identity changes."""

    kind: Annotated[str, key("kind")]
    source: Annotated[str, key("source")]
    when: Annotated[str | None, key("when")] = None
    prompt: Annotated[str | None, key("prompt")] = None
    """A hash of the prompt."""
    filter: Annotated[str | None, key("filter")] = None
    predecessors: Annotated[list[TriggerKey], key("predecessors")] = Field(default_factory=list)
    """The triggers whose place this one has taken, latest first."""
    earlier_sources: Annotated[list[str], key("earlier_sources")] = Field(default_factory=list)
    """The other sources that it and its predecessors have had, latest first."""


class Home(NamedTuple):
    id: str
    node: str


ONLY_HOME = Home("", "")


def home_id(path: Path) -> str:
    """Return the name that a home has on a shared database. Unlike that of its node, it outlasts a restart."""
    return f"{socket.gethostname()}:{path.resolve()}"


def everything(tx: Tx) -> list[ServedTriggerRow]:
    return tx.fetch_all(ServedTriggerRow, "SELECT * FROM served_triggers ORDER BY at")


def elsewhere(tx: Tx, home: str) -> list[ServedTriggerRow]:
    """Return the triggers that other homes serve, whether or not their daemons are running just now."""
    sql = "SELECT * FROM served_triggers WHERE home NOT IN (:home, '') AND NOT retired AND at > :cutoff"
    return tx.fetch_all(ServedTriggerRow, sql, home=home, cutoff=tx.now - HOME_EXPIRES_AFTER)


def save(tx: Tx, home: Home, triggers: Iterable[tuple[TriggerKey, str]]) -> None:
    """Record that the home serves these triggers, each with its `Traits` as JSON."""
    values = {"home": home.id, "node": home.node, "at": tx.now}
    tx.execute_many(
        """INSERT INTO served_triggers (agent, trigger, home, node, traits, at)
        VALUES (:agent, :trigger, :home, :node, :traits, :at) ON CONFLICT (agent, trigger, home)
        DO UPDATE SET node = excluded.node, traits = excluded.traits, at = excluded.at, retired = false""",
        [trigger._asdict() | values | {"traits": traits} for trigger, traits in triggers],
    )


def retire(tx: Tx, rows: Iterable[ServedTriggerRow]) -> None:
    tx.execute_many(
        """UPDATE served_triggers SET retired = true, at = :now
        WHERE agent = :agent AND trigger = :trigger AND home = :home""",
        [{"agent": row.agent, "trigger": row.trigger, "home": row.home, "now": tx.now} for row in rows],
    )


def renew(tx: Tx, home: Home) -> None:
    sql = "UPDATE served_triggers SET node = :node, at = :now WHERE home = :home AND NOT retired"
    tx.execute(sql, home=home.id, node=home.node, now=tx.now)


def sources(tx: Tx, trigger: TriggerKey) -> set[str]:
    """Return the sources that the trigger has on any node, and those that it had before."""
    sql = "SELECT traits FROM served_triggers WHERE agent = :agent AND trigger = :trigger"
    known = map(Traits.from_json, tx.column(sql, **trigger._asdict()))
    return {source for traits in known for source in (traits.source, *traits.earlier_sources)}


def is_served(tx: Tx, agent: str) -> bool:
    sql = "SELECT 1 FROM served_triggers WHERE agent = :agent AND NOT retired AND at > :cutoff LIMIT 1"
    return bool(tx.value(sql, agent=agent, cutoff=tx.now - HOME_EXPIRES_AFTER))


def lives_elsewhere(tx: Tx, home: str, agent: str) -> bool:
    """Whether a running node serves the agent from another home."""
    sql = """SELECT 1 FROM served_triggers JOIN nodes ON nodes.id = node
        WHERE agent = :agent AND home != :home AND NOT retired AND expires_at > :now LIMIT 1"""
    return bool(tx.value(sql, agent=agent, home=home, now=tx.now))


def take_over_runs(tx: Tx, agent: str, successors: dict[str, str]) -> None:
    """Give the agent's runs that can still go on to the successors of their triggers, all at once."""
    if not successors:
        return
    values = {
        f"{side}{n}": name for n, pair in enumerate(successors.items()) for side, name in zip("on", pair, strict=True)
    }
    numbers = range(len(successors))
    tx.execute(
        f"""UPDATE runs SET trigger = CASE trigger {" ".join(f"WHEN :o{n} THEN :n{n}" for n in numbers)} END
        WHERE status IN ('queued', 'running', 'waiting', 'stopped', 'failed') AND agent = :agent
        AND trigger IN ({", ".join(f":o{n}" for n in numbers)})""",
        agent=agent,
        **values,
    )
