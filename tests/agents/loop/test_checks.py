import json

import pytest

from support.model_server import call, finish, say
from wakeful.state.queue import admin


@pytest.mark.parametrize("sandbox", ["none", pytest.param({}, marks=pytest.mark.sandbox)])
async def test_the_verifier_outranks_the_model(home, model, sandbox):
    home.agent(verify='n=$(wc -l < items); echo "$n of 50"; test $n = 50', sandbox=sandbox, budget={"steps": 4})
    write = [call("write_file", path="items", content="item\n" * count) for count in (18, 50)]
    model.script(write[0], finish("all 50"), say("really, all 50"), finish("honestly"))
    run = await home.run()
    assert (run.status, run.reason, run.result) == ("stopped", "steps", None)
    model.script(write[1], finish("now all 50"))
    assert (await home.run()).status == "done"
    assert "18 of 50" in model.requests[2].results[-1] and "18 of 50" in model.requests[4].text


async def test_a_critic_stands_as_the_verifier(home, model):
    home.agent(verify="agent:critic")
    home.agent("critic")
    model.script(
        finish("draft"), say("this is bad"), finish("too short", outcome="failed"), finish("longer draft"), finish()
    )
    run = await home.ended(await home.send())
    assert (run.status, run.result) == ("done", "longer draft")
    assert "too short" in model.requests[3].results[0] and "longer draft" in model.requests[4].text


async def test_a_critic_that_gives_no_verdict_passes_nothing(home, model):
    home.agent(verify="agent:critic")
    home.agent("critic", budget={"steps": 1})
    model.script(finish("draft"), call("list_files"), finish())
    run = await home.ended(await home.send())
    assert (run.status, run.reason) == ("failed", "verify")
    await home.store.write(admin.resume, run.id)
    assert (await home.ended(run.id)).status == "done"


async def test_then_gets_the_result_and_its_failure_fails_the_run(home, model):
    home.agent(then="cat >> seen; echo >> seen; test -e open")
    model.script(finish("label it", output={"label": "bug"}))
    run = await home.run(body={"number": 7})
    assert (run.status, run.reason) == ("failed", "then")
    home.write("open", "")
    await home.store.write(admin.resume, run.id)
    assert (await home.settled(run.id)).status == "done"
    first, second = map(json.loads, (home.path / "seen").read_text().splitlines())
    assert first == second
    assert (first["event"]["body"], first["result"], first["output"]) == ({"number": 7}, "label it", {"label": "bug"})


async def test_a_then_of_unknown_outcome_runs_again_only_when_approved(home, model):
    home.agent(then="echo ran >> seen; test -e quick || sleep 60", then_timeout="1s")
    model.script(finish())
    run = await home.run()
    home.write("quick", "")
    await home.store.write(admin.resume, run.id)
    assert ((await home.settled(run.id)).reason, (home.path / "seen").read_text()) == ("approval", "ran\n")
    await home.store.write(admin.decide, run.id, "approved")
    assert (await home.settled(run.id)).status == "done"


@pytest.mark.parametrize(("command", "status"), [("true", "skipped"), ("echo no route >&2; exit 1", "failed")])
async def test_a_pre_check_with_nothing_calls_no_model(home, model, command, status):
    home.agent()
    assert ((await home.run(when=command)).status, model.requests) == (status, [])


async def test_on_change_compares_with_the_last_done_run(home, model):
    home.agent()

    async def check(output, outcome="ok"):
        home.write("feed", output)
        model.respond = lambda _: finish(outcome=outcome)
        return (await home.run(when="cat feed", on_change=True)).status

    statuses = [await check(""), await check("down", "failed"), await check("down"), await check("down")]
    assert statuses == ["skipped", "failed", "done", "skipped"]
    assert await check("") == "done"
    assert "(empty)" in model.requests[-1].text and "down" in model.requests[-1].text


async def test_the_cursor_is_kept_only_by_a_done_or_skipped_run(home, model):
    home.agent()
    when = r'printf "\0\377" >> "$WAKEFUL_CURSOR"; echo "has $(wc -c < "$WAKEFUL_CURSOR") bytes"'
    model.script(finish(), finish(outcome="failed"), finish())
    for size in (2, 4, 4):
        await home.run(when=when)
        assert f"has {size} bytes" in model.requests[-1].text


async def test_resuming_an_old_run_does_not_move_the_cursor_back(home, model):
    home.agent()
    when = 'cat feed > "$WAKEFUL_CURSOR.new"; echo "after $(cat "$WAKEFUL_CURSOR")"; mv "$WAKEFUL_CURSOR"{.new,}'
    model.script(finish(outcome="failed"), finish(), finish(), finish())
    home.write("feed", "item-1")
    old = await home.run(when=when)
    home.write("feed", "item-2")
    await home.run(when=when)
    await home.store.write(admin.resume, old.id)
    await home.run(when=when)
    assert "after item-2" in model.requests[-1].text and "item-1" not in str(await home.journal(old))
