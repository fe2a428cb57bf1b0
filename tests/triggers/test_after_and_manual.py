import pytest

from wakeful.state.queue import runs
from wakeful.triggers.after.source import subscriptions
from wakeful.triggers.routing import manual


async def test_after_holds_the_result_fires_once_and_stops_a_loop(rig):
    await rig.start(agent := rig.agent({"after": "a"}))
    assert subscriptions({"a": agent}) == {("a", "done", "after:a"), ("a", "quiet", "after:a")}
    await rig.store.write(runs.enqueue, "a", "main", "manual", {})
    while (run := rig.runs()[-1]).status == "queued":
        await rig.end(run.id, result=f"result {run.depth}", output={"n": run.depth})
        for _ in range(2):
            await rig.service.after("after:a", run.id)
    assert [event.fate for event in rig.events()] == ["accepted"] * 10 + ["skipped"]
    body = rig.events()[3].data["body"]
    assert (body["result"], body["output"], body["run_id"]) == ("result 3", {"n": 3}, rig.runs()[3].id)
    with pytest.raises(LookupError):
        await rig.service.after("after:elsewhere", run.id)


async def test_a_manual_event_is_a_whole_event_or_a_body(rig):
    agent = rig.agent(thread="body.issue")
    for event in ({"issue": 4}, {"id": "old", "body": {"issue": 4}, "headers": {}}):
        arrival = manual(agent, 0, text="Be brief", event=event, dry_run=True)
        assert (arrival.thread, arrival.data["body"]) == ("4", {"issue": 4})
        assert arrival.options == {"prompt": "Be brief", "dry_run": True}
        assert arrival.data["id"] != "old"
    arrival = manual(rig.agent(own_threads=True), 0, text="a\x00")
    assert (arrival.thread, arrival.data["body"]) == (arrival.data["id"], "a\ufffd")
