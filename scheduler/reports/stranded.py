"""Reports on runs that cannot go on without the owner: those of an agent that is gone, and those of a restored copy."""

import shlex
from typing import TYPE_CHECKING

from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import quarantine, renaming, stranded
from ..formatting import pluralise
from .lookup import agent_files
from .types import Restored, StrandedAgent

if TYPE_CHECKING:
    from ..home.loader import Home


def stranded_agents(tx: Tx, home: "Home") -> list[StrandedAgent]:
    """List the agents that have queued or waiting runs, although neither this home nor a live node works on them."""
    loaded = home.agents
    names = [n for n in stranded.agents_with_runs(tx) if n not in loaded or not loaded[n].agent.config.enabled]
    if not names:
        return []
    # A command may have loaded only some of the files. For the others, the daemon's word counts.
    not_loaded = set(agent_files(home.path)) - loaded.keys() - home.broken.keys()
    served = (not_loaded - stranded.reported(tx)) | stranded.on_live_nodes(tx, "enabled")
    return [report for name in names if name not in served and (report := _report(tx, home, name))]


def _report(tx: Tx, home: "Home", name: str) -> StrandedAgent | None:
    (runs, callers), row = stranded.backlog(tx, name), lookups.agent(tx, name)
    if not runs or (row and row.renaming and row.renamed_to in home.agents):
        return None
    if name in home.agents:
        cause, remedy = "is disabled", "Enable it"
    elif name in home.broken:
        cause, remedy = "has a file that does not load", "Mend it"
    elif name in agent_files(home.path):
        cause, remedy = "is not served", "Enable or mend it"
    else:
        cause, remedy = "has no file on any running node" if tx.postgres else "has no file", "Put the file back"
    blocked = f", blocking runs of {', '.join(callers)}" if callers else ""
    summary = f"{name} {cause}, so {pluralise(runs, 'run')} cannot go on{blocked}"
    advice = (
        f"{remedy}, move its runs and data to another agent with `wakeful rename {shlex.quote(name)} NEW`, "
        f"or end its runs with `wakeful cancel --agent {shlex.quote(name)}`"
    )
    return {"agent": name, "runs": runs, "blocks": callers, "summary": summary, "advice": advice}


def describe(trouble: StrandedAgent | Restored) -> str:
    return f"{trouble['summary']}. {trouble['advice']}"


def pending_renames(tx: Tx, agent: str | None = None) -> list[str]:
    return [
        f"{old} is being renamed to {new}, which starts once no node has the old file or works on its runs"
        for old, new, is_pending in renaming.all_renames(tx)
        if is_pending and agent in (None, old, new)
    ]


def restored(tx: Tx) -> Restored | None:
    """Report what is held because the database is a restored copy."""
    runs, messages = quarantine.count(tx)
    if not (runs or messages):
        return None
    held = [pluralise(number, noun) for number, noun in ((runs, "run"), (messages, "notification")) if number]
    summary = f"the database was restored from a copy; held, as possibly done since then: {' and '.join(held)}"
    return {"runs": runs, "notifications": messages, "summary": summary, "advice": quarantine.ADVICE}
