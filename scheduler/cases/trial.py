"""Running one case on a database of its own, which is thrown away."""

import tempfile
from pathlib import Path

from ...state import inbox
from ...state.database import Database
from ...state.store import Store
from ...triggers.arrivals import manual
from ..daemon import run_alone
from ..home.loader import Home
from ..reports import timeline
from ..reports.history import Report
from .case import Case
from .judge import failures


async def try_case(home: Home, case: Case) -> Report:
    """Whether it `passed`, its `failures` in words, and the `run` with its timeline."""
    with tempfile.TemporaryDirectory(prefix="wakeful-test-") as folder:
        database = Database(Path(folder))
        database.migrate()
        store = Store(database)
        try:
            run_id = await _run(home, case, store)
            run = await store.read(timeline.show, run_id)
            prompts = await store.read(timeline.prompts, run_id)
        finally:
            await store.close()
    found = list(failures(case, run, [tool["name"] for prompt in prompts[:1] for tool in prompt["tools"]]))
    return {"agent": case.agent, "passed": not found, "failures": found, "run": run}


async def _run(home: Home, case: Case, store: Store) -> str:
    text, event, results = home.secrets.scrub_all([case.text, case.event, case.results])
    arrival = manual(home.agents[case.agent].triggers, store.clock.now(), text=text, event=event, dry_run=True)
    arrival.options["canned"] = {tool: texts or [""] for tool, texts in results.items()}
    run_id = (await store.try_write(inbox.accept, arrival)).run_id
    assert run_id
    await run_alone(home.path, run_id, store=store)
    return run_id
