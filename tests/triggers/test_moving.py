from support.home import until
from wakeful.state.outbox import subscriptions
from wakeful.state.queue import inbox, runs
from wakeful.state.triggers import scheduled_runs
from wakeful.state.triggers.moving import move_trigger_state

TRIGGERS = [{"every": "1m"}, {"watch": "inbox/*", "settle": "50ms"}]


async def deliver(rig, agent, key):
    arrival = inbox.Arrival(agent, "hook", inbox.event_data("webhook", "hook", 0), key=key)
    return await rig.store.write(inbox.accept, arrival)


async def test_state_moves_and_merges_with_what_the_new_name_has(rig):
    await rig.start(rig.agent(*TRIGGERS, name="old"), rig.agent(*TRIGGERS, name="new"))
    for agent in ("old", "new"):
        for name in ("both", agent):
            (rig.folder / "work" / agent / "inbox" / name).write_text(name)
            await deliver(rig, agent, name)
            await rig.store.write(scheduled_runs.put, agent, "main", name, 2e9, f"from {agent}", 0)
    await until(lambda: len(rig.rows("SELECT * FROM seen_files")) == 4)
    await rig.stop()
    await rig.store.write(subscriptions.update, [("first", "done", "after:old")], [])
    await rig.end(await rig.store.write(runs.enqueue, "first", "main", "manual"))

    await rig.store.write(move_trigger_state, "old", "new")

    assert sorted(rig.rows("SELECT agent, path FROM seen_files")) == [
        ("new", f"inbox/{name}") for name in ("both", "new", "old")
    ]
    assert sorted(rig.rows("SELECT agent, key, prompt FROM wakes")) == [
        ("new", "both", "from new"),
        ("new", "new", "from new"),
        ("new", "old", "from old"),
    ]
    assert rig.rows("SELECT agent FROM slot_cursors") == [("new",)]
    assert [(await deliver(rig, "new", key)).repeat for key in ("both", "old", "other")] == [True, True, False]
    assert rig.rows("SELECT target FROM outbox") == rig.rows("SELECT target FROM subscriptions") == [("after:new",)]
