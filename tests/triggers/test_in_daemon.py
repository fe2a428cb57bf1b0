"""Triggers together with the loop, the outbox and real commands."""

import pytest

from support.home import HOOK, until
from support.model_server import call, finish
from wakeful.state.queue import admin

WATCH = {"watch": "inbox/*", "settle": "50ms"}
MAKE = '''
    import time

    @tool(effect="idempotent")
    def make(ctx: Context) -> str:
        """Make a file."""
        (ctx.workspace / f"inbox/{time.time_ns()}").write_text("x")
        return "made"
'''


def events(home):
    return home.store.read_now(lambda tx: tx.rows("SELECT * FROM events ORDER BY number"))


@pytest.mark.parametrize("step", [call("shell", command="echo x > inbox/$(date +%s%N)"), call("make")])
async def test_an_agent_that_feeds_its_own_watch_is_stopped(home, model, step):
    home.tools(MAKE)
    home.agent(triggers=[WATCH], tools=["shell", "make"], sandbox="none")
    home.write("work/a/inbox/seed", "x")
    model.respond = lambda request: finish() if request.results else step
    await home.start()
    await until(lambda: len(events(home)) >= 12, timeout=60)
    assert [event.fate for event in events(home)] == ["accepted"] * 11 + ["skipped"]


async def test_a_webhook_a_wake_a_file_and_an_ending_wake_agents_in_turn(home, model):
    home.agent("a", triggers=[HOOK, WATCH], tools=["schedule", "files"])
    home.agent("b", triggers=[WATCH | {"watch": "../a/inbox/*"}])
    home.agent("c", triggers=[{"after": "b"}])
    model.script(
        call("schedule", key="k", at="1h", prompt="Write"), finish(), call("write_file", path="inbox/x", content="x")
    )
    model.respond = lambda request: finish()
    await home.start()
    await home.ended((await home.post()).json()["run_id"])
    home.clock.advance(3600)
    await until(lambda: len(events(home)) >= 4)
    woken = [(event.agent, event.kind) for event in events(home)]
    assert woken == [("a", "webhook"), ("a", "schedule"), ("b", "watch"), ("c", "after")]
    assert (await home.ended(events(home)[-1].run_id)).depth == 2


async def test_a_file_that_is_rewritten_while_queued_reaches_the_model_both_ways(home, model):
    home.agent(triggers=[WATCH])
    model.respond = lambda request: finish()
    await home.start()
    await home.store.write(admin.pause, "a", True)
    texts = {"utf-16": "Grüße aus Köln", "cp1252": "Café Müller kostet 5 €"}
    for count, (encoding, text) in enumerate(texts.items(), 1):
        (home.path / "work/a/inbox/note.txt").write_text(text, encoding)
        await until(lambda count=count: len(events(home)) == count)
    assert not model.requests
    await home.store.write(admin.pause, "a", False)
    await home.ended(events(home)[-1].run_id)
    assert [[text for text in texts.values() if text in request.text] for request in model.requests] == [
        [text] for text in texts.values()
    ]
