"""Whether all is well, and why an agent ran or did not."""

import heapq

from ...state.common.clock import iso
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import leases, runs
from ...state.queue.ledger import HOME
from ..home.loader import Definition, Home
from . import agents, history
from .blockers import doing, what_holds
from .history import Report, run_report
from .spending import DAY, spent_today
from .timeline import request_of

SHOWN = 10
SHOWN_REQUESTS = 100


def overview(tx: Tx, home: Home) -> Report:
    """`needs_owner` has runs with their `request`; `failed` has those that failed or were stopped in the last day."""
    ended_badly = [row for status in ("failed", "stopped") for row in lookups.runs(tx, SHOWN, status=status)]
    paused = lookups.paused(tx)
    fires = ((agents.next_fire(tx, one), name) for name, one in home.agents.items() if name not in paused)
    return {
        "needs_owner": [
            run_report(row) | {"request": request_of(tx, row)} for row in lookups.needing_owner(tx, SHOWN_REQUESTS)
        ],
        "failed": [
            run_report(row)
            for row in sorted(ended_badly, key=lambda row: -row.ended_at)[:SHOWN]
            if row.ended_at > tx.now - DAY
        ],
        "problems": [str(problem) for problem in home.problems],
        "undelivered": undelivered(tx, None),
        "today": spent_today(tx, home.settings.zone, HOME, home.settings.budget),
        "next": [
            {"agent": name, "time": iso(at)}
            for at, name in heapq.nsmallest(SHOWN, ((at, name) for at, name in fires if at))
        ],
        "open": lookups.open_counts(tx),
        "agents": len(home.agents.keys() | home.broken.keys()),
        "paused": sorted(paused & home.agents.keys()),
        "nodes": nodes(tx),
    }


def why(tx: Tx, home: Home, name: str, *, limit: int = SHOWN) -> Report:
    """The agent's report, with its recent `events` (each with its `run`) and, in sentences, what `holds` it up."""
    report = agents.agent(tx, home, name)
    events = history.events(tx, agent=name, limit=limit)
    return report | {
        "holds": _holds(tx, report, home.agents.get(name)),
        "events": [event | {"run": _run_of(tx, event)} for event in events],
        "wakes": agents.wakes(tx, name),
        "undelivered": undelivered(tx, name),
        "nodes": nodes(tx, name),
    }


def nodes(tx: Tx, agent: str | None = None) -> list[Report]:
    """The nodes that hold a lease or a run, with the runs at work on each."""
    found: dict[str, Report] = {
        node.id: {"id": node.id, "started_at": iso(node.started_at), "runs": []} for node in leases.live_nodes(tx)
    }
    for run in lookups.running(tx):
        if agent in (None, run.agent):
            node = found.setdefault(run.node, {"id": run.node, "started_at": None, "runs": []})
            node["runs"].append({"id": run.id, "agent": run.agent})
    return list(found.values())


def undelivered(tx: Tx, agent: str | None) -> list[Report]:
    return [
        {
            "agent": row.agent,
            "kind": row.kind,
            "run_id": row.run_id,
            "time": iso(row.created_at),
            "attempts": row.attempts,
            "error": row.error,
            "retry_at": history.time_of(row.due_at),
        }
        for row in lookups.undelivered(tx, agent, SHOWN)
    ]


def _run_of(tx: Tx, event: Report) -> Report | None:
    row = event["run_id"] and runs.find(tx, event["run_id"])
    return run_report(row) if row else None


def _holds(tx: Tx, report: Report, definition: Definition | None) -> list[str]:
    name, counts = report["name"], report["open"]
    holds = []
    if report["problem"]:
        armed = "its last good definition stays armed" if definition else "it is not armed"
        holds.append(f"its file does not load, and {armed}: {report['problem']}")
    if definition and not report["enabled"]:
        holds.append("its file says `enabled: false`")
    if report["paused"]:
        holds.append("it is paused; webhooks and files queue until it is unpaused")
    for run in lookups.oldest(tx, name, "waiting", SHOWN):
        holds.append(f"run {run.id} {doing(run)}" + (f": {run.detail}" if run.detail else ""))
    if definition and counts["queued"] and not report["paused"]:
        capacity = definition.agent.capacity
        for run in lookups.oldest(tx, name, "queued", SHOWN):
            if cause := what_holds(tx, run, capacity.exclusive):
                holds.append(f"run {run.id} is queued: {cause}")
        if not capacity.exclusive and counts["running"] >= capacity.concurrency:
            holds.append(f"all {capacity.concurrency} of its slots (`concurrency`) are at work")
    return holds
