import asyncio

from structlog.testing import capture_logs

from wakeful.state.common.tasks import keep_going, stop


async def test_a_loop_that_raises_is_logged_and_starts_again():
    faults, working = [OSError("disk"), KeyError("bug")], asyncio.Event()

    async def loop():
        if faults:
            raise faults.pop()
        working.set()
        await asyncio.Future()

    with capture_logs() as logged:
        task = keep_going("lease", loop, pause=0)
        await asyncio.wait_for(working.wait(), 20)
        await stop(task)
    assert [(line["log_level"], line["part"]) for line in logged] == [("error", "lease")] * 2
    assert task.cancelled()


async def test_stopping_waits_for_every_task_to_clean_up():
    cleaned = []

    async def work(name):
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(name)
            raise OSError("even this fails")

    tasks = [asyncio.create_task(work(name)) for name in "ab"]
    await asyncio.sleep(0)
    await stop(None, *tasks)
    assert sorted(cleaned) == ["a", "b"]
