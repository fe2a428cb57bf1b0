import json
import tracemalloc

import pytest

from support.model_server import call, calls, finish
from support.office_files import image
from wakeful.scheduler.daemon.pruner import Pruner
from wakeful.scheduler.reports import batches, timeline
from wakeful.state.queue import batch, inbox
from wakeful.state.queue.inbox import Arrival, event_data
from wakeful.state.queue.options import RunOptions

SIZE = 1_000_000


async def send_batch(home, bodies, content=None, **options):
    def accept(tx):
        for body in bodies:
            data = event_data("webhook", "test", tx.now, **body)
            arrival = Arrival("a", "test", data, content=content, debounce=(0.2, 1), options=RunOptions(**options))
            run_id = inbox.accept(tx, arrival).run_id
        return run_id

    return await home.store.write(accept)


@pytest.mark.parametrize("size", [10, SIZE])
async def test_commands_tools_and_reports_get_the_whole_batch(home, model, monkeypatch, size):
    monkeypatch.setattr(batch, "MAX_LOADED", SIZE)
    home.tools("""
    import json
    @tool(effect="read")
    def look(ctx: Context):
        events = ctx.event["batch"]
        return [[len(event["body"]) for event in events], events[-1]["body"][0], len(json.loads(json.dumps(events)))]
    """)
    home.agent(tools=["look", "read_file"], then="cat > then.json")
    await home.start()
    model.script(calls(("look", {}), ("read_file", {"path": "result:events", "offset": 3})), finish())
    when = 'test -d "$WAKEFUL_WORKSPACE" && cat > when.json && echo yes'
    run = await home.ended(await send_batch(home, [{"body": letter * size} for letter in "abc"], when=when))
    looked, page = model.requests[-1].results
    assert json.loads(looked) == [[size] * 3, "c", 3] and "cccccccccc" in page
    before, after = (json.loads((home.path / name).read_text()) for name in ("when.json", "then.json"))
    assert [event["body"] for event in before["batch"]] == [letter * size for letter in "abc"]
    assert after == {"event": before | {"check": {"output": "yes", "previous": None}}, "result": "done", "output": None}
    report = await home.store.read(timeline.show, run.id)
    assert len(json.dumps(report)) < SIZE
    whole = json.loads("".join(batches.whole_json(home.store, report)))
    assert [event["data"] for event in whole["events"]] == before["batch"]


async def test_a_run_takes_the_memory_of_a_few_events(home, model):
    home.agent(tools=["read_file"], then="wc -c")
    model.script(finish(), call("read_file", path="result:events", offset=30), finish())
    await home.run()
    run_id = await send_batch(home, ({"body": "x" * SIZE} for _ in range(30)))
    tracemalloc.start()
    try:
        run = await home.ended(run_id)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    (prompt,) = await home.journal(run, "prompt")
    assert run.status == "done" and peak < 10 * SIZE
    assert prompt.text.count("characters left out") == 30 and "[… 998," in prompt.text


async def test_attachments_past_the_limit_are_named_and_left_out(home, model, monkeypatch):
    monkeypatch.setattr("wakeful.agents.models.attachments.MAX_BYTES", len(image()) * 5 // 2)
    home.settings(tables='attachments = ["image"]')
    home.agent()
    await home.start()
    model.script(finish())
    run = await home.ended(await send_batch(home, [{"media_type": "image/png"}] * 3, image()))
    (prompt,) = await home.journal(run, "prompt")
    assert len(prompt.attachments) == 2 and prompt.text.count("No more pictures fit") == 1


async def test_the_owner_has_what_a_run_replaced_for_as_long_as_the_run_is_kept(home, model, clock):
    home.agent(tools=["files"])
    home.write("work/a/notes.md", "precious")
    model.script(call("write_file", path="notes.md", content="new"), finish())
    run = await home.run()
    assert "precious" in (await home.journal(run, "result"))[0].full_text
    for retention, kept in ((3600, ["precious"]), (-1, [])):
        await Pruner(home.store, lambda retention=retention: retention, home=home.path).prune()
        assert [copy.read_text() for copy in home.path.glob("state/replaced/*/*")] == kept
