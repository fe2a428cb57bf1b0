"""A `notify` list on a trigger."""

import json

import pytest

from support.run_states import column, finish
from wakeful.scheduler.home.loader import load_home

AGENT = "notify: {url_env: TEAM}\ntriggers: [{every: 1h}, {cron: '0 17 * * fri', notify: %s}]"


@pytest.mark.parametrize(
    ("own", "team", "weekly"),
    [
        ("{url_env: WEEKLY}", ["failed", "recovered"], ["done"]),
        ("[]", ["failed", "recovered"], []),
        ("{url_env: WEEKLY, events: failed}", ["failed", "done"], ["failed", "recovered"]),
    ],
)
async def test_it_takes_the_agents_place_only_for_done(store, sender, receiver, load, own, team, weekly):
    home = load('notify = [{url_env = "OPS", events = ["done"]}]', AGENT % own, WEEKLY=f"{receiver.url}/weekly/x")
    (home.path / "agents/b.md").write_text("---\ntriggers: [{after: a}]\n---\nWork.")
    await sender.configure(load_home(home.path))
    plain, notifying = home.agents["a"].triggers.triggers
    await store.write(finish, "failed", "provider", options=notifying.options)
    await store.write(finish, options=notifying.options)
    await store.write(finish, options=plain.options)
    await sender.drain()
    assert (receiver.events("team"), receiver.events("weekly")) == ([*team, "done"], weekly)
    assert (
        receiver.events("ops")
        == await column(store, "SELECT kind FROM outbox WHERE target = 'after:b'")
        == ["done"] * 2
    )


async def test_its_subject_counts_and_changes_no_identity(store, sender, receiver, load):
    before = load("", AGENT % "[]").agents["a"].triggers
    home = load("", AGENT % "{url_env: TEAM, subject: Weekly invoices}")
    await sender.configure(home)
    after = home.agents["a"].triggers
    assert [(each.identity, each.source) for each in after.triggers] == [
        (t.identity, t.source) for t in before.triggers
    ]
    for trigger in after.triggers:
        await store.write(finish, result="Booked 3.\nAll fine.", options=trigger.options)
    await sender.drain()
    assert [payload["subject"] for payload in receiver.got("team")] == ["a: Booked 3.", "Weekly invoices"]


async def test_its_variable_is_checked_and_secret(load):
    home = load("", AGENT % "{url_env: WEEKLY}", WEEKLY="json://127.0.0.1/plain-path")
    assert "plain-path" not in home.secrets.scrub("json://127.0.0.1/plain-path")
    (home.path / ".env").write_text("TEAM=json://127.0.0.1/x\n")
    [problem] = load_home(home.path).problems
    assert "a.md:3" in str(problem) and "WEEKLY is not set" in str(problem)


async def test_a_message_of_an_earlier_release_still_leaves(store, sender, receiver):
    await store.write(finish, result="Old.")
    [snapshot] = await column(store, "SELECT run FROM outbox")
    old = json.dumps({key: value for key, value in json.loads(snapshot).items() if key != "files"})
    await store.write(lambda tx: tx.execute("UPDATE outbox SET run = :run", run=old))
    await sender.drain()
    assert [(payload["result"], payload["files"]) for payload in receiver.got("team")] == [("Old.", [])]
