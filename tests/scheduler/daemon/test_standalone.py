import asyncio

from support.home import until
from support.model_server import call, finish
from wakeful.scheduler.daemon.standalone import run_standalone
from wakeful.scheduler.home.settings import open_store, read_settings
from wakeful.state.queue import admin, inbox, runs
from wakeful.state.queue.inbox import Arrival, event_data


async def with_store(home, change, *arguments):
    store = await asyncio.to_thread(open_store, home.path, read_settings(home.path)[0])
    try:
        return await store.write(change, *arguments)
    finally:
        await store.close()


async def run_without_daemon(home):
    run_id = (await with_store(home, inbox.accept, Arrival("a", "manual", event_data("manual", "manual", 0)))).run_id
    await run_standalone(home.path, run_id)
    return await with_store(home, runs.find, run_id)


async def test_a_follower_hears_of_a_run_that_no_daemon_saw(home, model):
    home.agent()
    home.agent("b", triggers=[{"after": "a"}])
    model.script(finish("the news"), finish())
    await run_without_daemon(home)
    await home.start()
    await until(lambda: len(model.requests) == 2)
    assert "the news" in model.requests[1].text


async def test_an_approved_run_of_the_thread_is_finished_first(home, model):
    home.agent(approve=["list_files"])
    model.script(call("list_files"), finish("first"), finish("second"))
    first = await run_without_daemon(home)
    await with_store(home, admin.decide, first.id, "approved")
    assert (await run_without_daemon(home)).result == "second"
