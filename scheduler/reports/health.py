"""Reports on whether all is well, and on why an agent ran or did not."""

import heapq
from collections.abc import Container

from ...state.common.clock import iso
from ...state.db import clock_marks
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import leases, quarantine, runs
from ...state.queue.ledger import HOME
from ...state.types import RESUMABLE, RunStatus
from ..home.loader import Definition, Home
from . import agents, history, stranded
from .blockers import describe_state, why_queued
from .history import iso_or_none, run_report
from .spending import DAY, spent_today
from .timeline import open_request, run_with_request
from .types import AgentDetail, EventReport, NodeReport, Overview, RunReport, UndeliveredMessage, WhyReport

MAX_LISTED = 10
MAX_REQUESTS = 100


def overview(tx: Tx, home: Home) -> Overview:
    paused = lookups.paused_agents(tx)
    fires = ((agents.next_fire(tx, definition), name) for name, definition in home.agents.items() if name not in paused)
    gone, restored = stranded.stranded_agents(tx, home), stranded.restored(tx)
    troubles = [stranded.describe(trouble) for trouble in (*gone, restored) if trouble]
    return {
        "stranded": gone,
        "restored": restored,
        "needs_owner": [run_with_request(tx, run) for run in lookups.runs_needing_owner(tx, MAX_REQUESTS)],
        "failed": _recent_failures(tx),
        "problems": [
            *map(str, home.problems),
            *troubles,
            *stranded.pending_renames(tx),
            *clock_marks.recent_warning(tx),
        ],
        "undelivered": undelivered(tx, None),
        "today": spent_today(tx, home.settings.zone, HOME, home.settings.budget),
        "next": [
            {"agent": name, "time": iso(at)}
            for at, name in heapq.nsmallest(MAX_LISTED, ((at, name) for at, name in fires if at))
        ],
        "open": lookups.unfinished_counts(tx),
        "agents": len(home.agents.keys() | home.broken.keys()),
        "paused": sorted(paused & home.agents.keys()),
        "nodes": nodes(tx),
    }


def why(tx: Tx, home: Home, name: str, *, limit: int = MAX_LISTED, omit_runs: Container[str] = ()) -> WhyReport:
    """Report on the agent, its recent events and its blockers. The waits of `omit_runs` are not listed as blockers."""
    agent = agents.agent(tx, home, name)
    gone = [each for each in stranded.stranded_agents(tx, home) if name in (each["agent"], *each["blocks"])]
    waiting = lookups.oldest_runs(tx, name, RunStatus.WAITING, MAX_LISTED)
    return {
        **agent,
        "holds": [
            *map(stranded.describe, gone),
            *stranded.pending_renames(tx, name),
            *_blockers(tx, agent, home.agents.get(name), omit_runs),
        ],
        "stranded": gone,
        "requests": [request for run in waiting if (request := open_request(tx, run))],
        "events": [{**event, "run": _run_of(tx, event)} for event in history.events(tx, agent=name, limit=limit)],
        "wakes": agents.self_scheduled_runs(tx, name),
        "undelivered": undelivered(tx, name),
        "nodes": nodes(tx, name),
    }


def nodes(tx: Tx, agent: str | None = None) -> list[NodeReport]:
    """List the nodes that hold a lease or a run, each with the runs that it is working on."""
    by_id: dict[str, NodeReport] = {
        node.id: {"id": node.id, "started_at": iso(node.started_at), "runs": []} for node in leases.live_nodes(tx)
    }
    for run in lookups.running_runs(tx):
        if agent in (None, run.agent):
            node = by_id.setdefault(run.node, {"id": run.node, "started_at": None, "runs": []})
            node["runs"].append({"id": run.id, "agent": run.agent})
    return list(by_id.values())


def undelivered(tx: Tx, agent: str | None) -> list[UndeliveredMessage]:
    return [
        {
            "agent": message.agent,
            "kind": message.kind,
            "run_id": message.run_id,
            "time": iso(message.created_at),
            "attempts": message.attempts,
            "error": message.error,
            "retry_at": iso_or_none(message.due_at),
            "held": message.error == quarantine.HELD_MESSAGE,
        }
        for message in lookups.undelivered_messages(tx, agent, MAX_LISTED)
    ]


def _recent_failures(tx: Tx) -> list[RunReport]:
    ended = [run for status in sorted(RESUMABLE) for run in lookups.runs(tx, MAX_LISTED, status=status)]
    latest = heapq.nlargest(MAX_LISTED, ended, key=lambda run: run.ended_at or 0)
    return [run_report(run) for run in latest if (run.ended_at or 0) > tx.now - DAY]


def _run_of(tx: Tx, event: EventReport) -> RunReport | None:
    run = runs.find(tx, event["run_id"]) if event["run_id"] else None
    return run_report(run) if run else None


def _blockers(tx: Tx, agent: AgentDetail, definition: Definition | None, omit_runs: Container[str]) -> list[str]:
    name, counts = agent["name"], agent["open"]
    blockers = []
    if agent["problem"]:
        armed = "its last good definition stays armed" if definition else "it is not armed"
        blockers.append(f"its file does not load, and {armed}: {agent['problem']}")
    if definition and not agent["enabled"]:
        blockers.append("its file says `enabled: false`")
    if agent["paused"]:
        blockers.append("it is paused; webhooks and files queue until it is unpaused")
    if quarantine.held_run_ids(tx, name):
        blockers.append(f"runs are held because the database was restored from a copy. {quarantine.ADVICE}")
    for run in lookups.oldest_runs(tx, name, RunStatus.WAITING, MAX_LISTED):
        if run.id not in omit_runs:
            blockers.append(f"run {run.id} {describe_state(run)}" + (f": {run.detail}" if run.detail else ""))
    if definition and counts[RunStatus.QUEUED] and not agent["paused"]:
        capacity = definition.agent.capacity
        for run in lookups.oldest_runs(tx, name, RunStatus.QUEUED, MAX_LISTED):
            if cause := why_queued(tx, run, capacity.exclusive):
                blockers.append(f"run {run.id} is queued: {cause}")
        if not capacity.exclusive and counts[RunStatus.RUNNING] >= capacity.concurrency:
            blockers.append(f"all {capacity.concurrency} of its slots (`concurrency`) are at work")
    return blockers
