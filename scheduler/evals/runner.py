"""Running one case on a database of its own, which is thrown away. What it spends is booked in the home's."""

import tempfile
from pathlib import Path

from ...state.db.engine import Database
from ...state.db.store import Store
from ...state.db.transaction import RefusedError, Tx
from ...state.queue import inbox, journal, runs
from ...state.queue.entries import JournalEntry, PrecheckEntry
from ...state.types import WaitReason
from ...triggers.routing import manual
from ..daemon.standalone import run_standalone
from ..home.loader import Home
from ..reports import timeline
from ..reports.types import EvalResult
from .assertions import failures
from .case import Case


async def run_case(home: Home, home_store: Store, file: str, case: Case) -> tuple[EvalResult, list[JournalEntry]]:
    """Run the case, and return its result together with the run's journal."""
    with tempfile.TemporaryDirectory(prefix="wakeful-test-") as folder:
        database = Database(Path(folder))
        database.migrate()
        store = Store(database)
        try:
            run_id = await store.try_write(_enqueue, home, case)
            await run_standalone(home.path, run_id, store, home_store)
            run, entries = await store.read(timeline.show_with_journal, run_id)
            unaffordable = await store.read(_why_unaffordable, run_id)
            prompts = await store.read(timeline.prompts, run_id)
        except RefusedError as error:
            return {"case": file, "agent": case.agent, "passed": False, "failures": [str(error)], "run": None}, []
        finally:
            await store.close()
    tools = [tool["name"] for prompt in prompts[:1] for tool in prompt["tools"]]
    found = [unaffordable] if unaffordable else list(failures(case, run, tools))
    return {"case": file, "agent": case.agent, "passed": not found, "failures": found, "run": run}, entries


def _why_unaffordable(tx: Tx, run_id: str) -> str | None:
    causes = (run.detail for run in runs.family(tx, run_id) if run.reason == WaitReason.BUDGET)
    return next((f"the day's budget cannot pay for this case: {cause}" for cause in causes), None)


def _enqueue(tx: Tx, home: Home, unscrubbed: Case) -> str:
    case = unscrubbed.model_copy(update=home.secrets.scrub_all(unscrubbed.model_dump(exclude={"agent", "expect"})))
    arrival = manual(home.agents[case.agent].triggers, tx.now, text=case.text, event=case.event, dry_run=True)
    if isinstance(case.event, dict) and arrival.data.get("body") != case.event:
        # The case holds a whole event and not only a body, so the model sees its original kind, trigger and time.
        arrival.data |= {key: str(case.event[key]) for key in ("kind", "trigger", "time") if key in case.event}
    if case.content is not None:
        arrival.content = case.content.encode()
        arrival.data.setdefault("media_type", "text/plain")
    canned = {tool: texts or [""] for tool, texts in case.results.items()}
    arrival.options = arrival.options.model_copy(update={"canned": canned})
    run_id = inbox.accept(tx, arrival).run_id
    if run_id is None:
        raise RefusedError(f"the event starts no run: {arrival.reason}")
    if case.check is not None and (run := runs.find(tx, run_id)):
        journal.append(tx, run, PrecheckEntry(output=case.check))
    return run_id
