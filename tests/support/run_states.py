"""Runs brought to a given state through the real transactions, without a model."""

import hashlib

from wakeful.state.queue import inbox, journal, leases, run_files, runs
from wakeful.state.queue.entries import (
    WaitEntry,
)
from wakeful.state.queue.inbox import Arrival, event_data
from wakeful.state.queue.run_files import RunFile


def begin(tx, agent="a", **options):
    run_id = inbox.accept(tx, Arrival(agent, "hook", event_data("webhook", "hook", tx.now), **options)).run_id
    [run] = leases.claim_one(tx, "node", run_id, leases.Capacity(64))
    return run


def finish(tx, status="done", reason=None, detail=None, result=None, *, agent="a", **options):
    run = begin(tx, agent, **options)
    runs.end(tx, run, runs.Ending(status, reason, detail, result))
    return run.id


def hand_in(tx, files, result="Done.", status="done", **options):
    """End a run with these files, given as name and content."""
    run, kept = begin(tx, **options), []
    for position, (name, content) in enumerate(files.items()):
        digest = hashlib.sha256(content).hexdigest()
        kept.append(RunFile(call="1.0", position=position, name=name, path=name, size=len(content), sha256=digest))
        run_files.save(tx, run.number, kept[-1], content)
    runs.end(tx, run, runs.Ending(status, result=result, files=kept))
    return run.id


def wait_for_owner(tx, reason="approval", text="It is listed under approve.", *, call=None, **options):
    run = begin(tx, **options)
    until = tx.now + 3 * 86400
    journal.append(tx, run, WaitEntry(reason=reason, call="1.0", text=text, until=until, **call or {}))
    runs.suspend(tx, run, reason, text, until, notify=True)
    return run.id


async def column(store, sql):
    return [row[0] for row in await store.read(lambda tx: tx.rows(sql))]
