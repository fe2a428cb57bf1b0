"""What a run takes from an edit of its agent's file."""

from support.home import HOOK, until
from support.model_server import call, fail, finish
from wakeful.state.queue import admin, runs

LATER = {"Retry-After": "600"}


async def test_a_run_with_no_step_starts_afresh(home, model, clock):
    clock.advance(86400 - clock.now() % 86400 + 60)
    home.agent(instructions="Old words.", budget={"daily_tokens": 12_000})
    model.script(finish().but(usage=(11_500, 100)), call("list_files"), finish())
    await home.run()
    waiting = await home.run()
    assert waiting.reason == "budget"
    home.agent(instructions="New words.", tools=["list_files"], budget={"daily_tokens": 12_000, "steps": 1})
    await home.daemon.reload()
    clock.advance(86400)
    run = await home.ended(waiting.id)
    first, second = model.requests
    assert (run.reason, second.tools) == ("steps", ["list_files", "finish"])
    assert "New words." in second.system and "Old words." not in second.text
    assert first.text.split("It is ")[1][:6] != second.text.split("It is ")[1][:6]


async def test_starting_afresh_forgets_no_spend(home, model, clock):
    home.agent(budget={"tokens": 50_000})
    model.script(fail(200, "garbage"), finish())
    waiting = await home.run()
    home.agent(budget={"tokens": 60_000})
    await home.daemon.reload()
    clock.advance(100)
    assert waiting.tokens > 0
    assert (await home.ended(waiting.id)).max_tokens == 60_000


async def test_a_kept_conversation_is_given_once_to_a_run_that_starts_afresh(home, model, clock):
    home.agent(history="keep")
    model.script(finish("first"), fail(429, headers=LATER), finish("second"), finish("third"))
    await home.run(body="one")
    waiting = await home.run(body="two")
    clock.advance(601)
    await home.ended(waiting.id)
    await home.run(body="three")
    assert [model.requests[-1].text.count(f'"body":"{word}"') for word in ("one", "two", "three")] == [1, 1, 1]


async def test_a_run_with_a_step_keeps_its_words_and_takes_the_new_model(home, model, clock):
    home.agent(instructions="Old words.", tools=["sleep"], budget={"steps": 2})
    model.script(call("sleep", seconds=60), finish())
    waiting = await home.run()
    home.agent(instructions="New words.", tools=["sleep"], model="lab:spare", budget={"steps": 1})
    await home.daemon.reload()
    clock.advance(61)
    assert (await home.ended(waiting.id)).status == "done"
    assert (model.requests[1].body["model"], model.requests[1].system) == ("spare", model.requests[0].system)


async def test_a_queued_run_takes_its_triggers_new_prompt(home, model):
    home.agent(triggers=[HOOK | {"prompt": "Old request."}])
    await home.start()
    await home.store.write(admin.pause, "a", True)
    run_id = (await home.post()).json()["run_id"]
    home.agent(triggers=[HOOK | {"prompt": "New request."}])
    await home.daemon.reload()
    model.script(finish())
    await home.store.write(admin.pause, "a", False)
    assert "New request." in (await home.ended(run_id)).options
    assert "New request." in model.requests[0].text and "Old request." not in model.requests[0].text


async def test_approval_of_then_holds_at_once_and_outlasts_its_entry(home, model, clock):
    keys = {"tools": ["sleep"], "then": "touch ran"}
    home.agent(**keys)
    model.script(call("sleep", seconds=60), finish())
    run = await home.run()
    home.agent(approve=["then"], **keys)
    await home.daemon.reload()
    clock.advance(61)

    async def asks():
        return (await home.store.read(runs.find, run.id)).reason == "approval"

    await until(asks)
    home.agent(**keys)
    await home.daemon.reload()
    await home.store.write(admin.decide, run.id, "denied")
    assert ((await home.ended(run.id)).reason, (home.path / "ran").exists()) == ("then", False)
