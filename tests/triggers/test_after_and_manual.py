import pytest

from wakeful.state.outbox import messages, subscriptions
from wakeful.state.queue import runs
from wakeful.state.types import MessageStatus
from wakeful.triggers.after.source import AfterSource
from wakeful.triggers.routing import manual


async def test_after_holds_the_result_fires_once_and_stops_a_loop(rig):
    source = AfterSource(rig.store)
    wanted = source.configure({"a": rig.agent({"after": "a"})})
    assert wanted == {("a", "done", "after:a", None), ("a", "quiet", "after:a", None)}
    await rig.store.write(subscriptions.update, wanted, [])
    await rig.store.write(runs.enqueue, "a", "main", "manual")
    while (run := rig.runs()[-1]).status == "queued":
        await rig.end(run.id, result=f"result {run.depth}", output={"n": run.depth})
        message = await rig.store.write(messages.claim, "after:a", 3600)
        for _ in range(2):
            assert await source.deliver(message) == MessageStatus.SENT
    assert [event.fate for event in rig.events()] == ["accepted"] * 10 + ["skipped"]
    body = rig.events()[3].data["body"]
    assert (body["result"], body["output"], body["run_id"]) == ("result 3", {"n": 3}, rig.runs()[3].id)
    with pytest.raises(LookupError):
        await source.deliver(message._replace(target="after:elsewhere"))


async def test_a_manual_event_is_a_whole_event_or_a_body(rig):
    agent = rig.agent(thread="body.issue")
    for event in ({"issue": 4}, {"id": "old", "body": {"issue": 4}, "headers": {}}):
        arrival = manual(agent, 0, text="Be brief", event=event, dry_run=True)
        assert (arrival.thread, arrival.data["body"]) == ("4", {"issue": 4})
        assert (arrival.options.prompt, arrival.options.dry_run) == ("Be brief", True)
        assert arrival.data["id"] != "old"
    arrival = manual(rig.agent(own_threads=True), 0, text="a\x00")
    assert (arrival.thread, arrival.data["body"]) == (arrival.data["id"], "a\ufffd")
