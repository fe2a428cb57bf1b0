"""Who is told what."""

import json

import pytest
from pydantic import ValidationError

from support.run_states import begin, column, finish, wait_for_owner
from wakeful.scheduler.admin.tokens import LinkError, approval_link, owner_token, read_link
from wakeful.scheduler.home.loader import load_home
from wakeful.scheduler.notify.sender import Sender
from wakeful.scheduler.reports import history
from wakeful.state.common.secrets import Secrets
from wakeful.state.outbox import alerts, subscriptions
from wakeful.state.outbox.config import NotifyConfig
from wakeful.state.queue import admin, definitions
from wakeful.state.queue.options import RunOptions

PUBLIC = 'public_url = "https://agents.example.org/"'


async def test_the_home_hears_of_trouble_and_an_agents_list_also_of_done(store, sender, receiver):
    await store.write(finish, "done")
    await store.write(finish, "done", "quiet")
    await store.write(finish, "skipped")
    await store.write(finish, "failed", "provider", options=RunOptions(dry_run=True))
    await store.write(finish, "failed", "provider")
    await store.write(finish, "stopped", "steps", agent="b")
    await store.write(wait_for_owner)
    await store.write(definitions.save, "a", "source", "agents/a.md:2: unknown key")
    await sender.drain()
    assert receiver.events("team") == ["done", "failed", "waiting", "problem"]
    assert receiver.events("ops") == ["failed", "stopped", "waiting", "problem"]
    assert "agents/a.md:2: unknown key" in receiver.got("ops")[-1]["text"]


async def test_a_problem_of_the_whole_home_names_no_agent(store, sender, receiver):
    await store.write(alerts.announce, "*", "problem", cause="settings", detail="wakeful.toml:3: unknown key")
    await sender.drain()
    [payload] = receiver.got("ops")
    assert (payload["agent"], payload["text"]) == (None, "Wakeful has a problem\n\nwakeful.toml:3: unknown key")


async def test_a_target_named_twice_is_told_once(store, sender, receiver, load):
    await sender.configure(load(a="notify: {url_env: OPS, events: 'Failed, Cancelled'}"))
    for status in ("done", "cancelled", "failed"):
        await store.write(finish, status)
    await sender.drain()
    assert receiver.events("ops") == ["cancelled", "failed"]
    assert not receiver.posts["team"]


async def test_a_node_removes_only_subscriptions_that_it_can_know_are_gone(store, sender, load, database_url):
    await sender.configure(load(a="notify: [{url_env: TEAM}]\ntriggers: [{after: b}]"))
    before = await store.read(subscriptions.stored)
    without_a = {subscription for subscription in before if subscription[0] == "*"}
    path = load().path
    (path / "agents/a.md").write_text("---\nnonsense: 1\n---\nWork.")
    await Sender(store).configure(load_home(path))
    assert await store.read(subscriptions.stored) == before
    (path / "agents/a.md").unlink()
    await Sender(store).configure(load_home(path))
    assert await store.read(subscriptions.stored) == (before if database_url else without_a)
    await sender.configure(load_home(path))
    assert await store.read(subscriptions.stored) == without_a


async def test_a_message_has_the_run_as_it_was_when_announced(store, sender, receiver):
    run_id = await store.write(finish, "failed", "declared", "The feed is gone.", "Tried twice.")
    shown = await store.read(history.run, run_id)
    await store.write(admin.resume, run_id)
    await sender.drain()
    [payload] = receiver.got("ops")
    assert shown.items() <= payload.items()
    assert payload["text"].startswith("a failed\n\ndeclared: The feed is gone.\n\nTried twice.")


async def test_a_request_carries_the_exact_call_and_a_link_for_it(store, sender, receiver, load, clock):
    home = load(PUBLIC)
    await sender.configure(home)
    arguments = {"command": "rm -r old \u202e\U000e0041"}
    run_id = await store.write(wait_for_owner, call={"tool": "shell", "arguments": arguments})
    await sender.drain()
    [payload] = receiver.got("team")
    assert payload["request"]["arguments"] == arguments
    assert f"shell\n  command: {json.dumps(arguments['command'])}\n" in payload["text"]
    assert payload["approve_url"] in payload["text"]
    token = payload["approve_url"].removeprefix("https://agents.example.org/approve/")
    owner = owner_token(home.path, home.secrets)
    assert read_link(owner, token, clock.now())[:2] == (run_id, "1.0")
    with pytest.raises(LinkError, match="expired"):
        read_link(owner, token, clock.now() + 3 * 86400 + 2)


async def test_requests_never_collapse_but_settled_ones_are_dropped(store, sender, receiver):
    asked = [await store.write(wait_for_owner, "question", "Which one?", thread=thread) for thread in "wxyz"]
    await store.write(admin.decide, asked[0], "answered", "That one.")
    await store.write(admin.cancel, asked[1])
    await sender.drain()
    assert [payload["id"] for payload in receiver.got("ops")] == asked[2:]
    assert "Which one?" in receiver.got("ops")[0]["text"]


async def test_a_request_that_has_expired_is_dropped(store, sender, receiver, clock):
    await store.write(wait_for_owner)
    clock.advance(3 * 86400)
    await sender.drain()
    assert not receiver.posts


async def test_a_sub_agents_request_reaches_those_who_follow_its_caller(store, sender, receiver):
    parent = await store.write(begin)
    child = await store.write(wait_for_owner, agent="b", parent=parent.id)
    await store.write(wait_for_owner, agent="b", thread="by itself")
    await sender.drain()
    assert [payload["id"] for payload in receiver.got("team")] == [child]
    assert len(receiver.posts["ops"]) == 2


async def test_repeats_of_one_cause_become_one_message_an_hour(store, sender, receiver, clock):
    for hour in range(3):
        for number in range(5):
            last = await store.write(finish, "failed", "provider", f"HTTP 401, request req_{hour}f{number}")
        await sender.drain()
        assert len(receiver.posts["ops"]) == hour + 1
        clock.advance(3601)
        await sender.drain()
    assert [payload.get("repeats") for payload in receiver.got("ops")] == [None, 4, 5, 5]
    assert receiver.got("ops")[-1]["id"] == last


async def test_other_trouble_is_told_at_once_but_cannot_flood(store, sender, receiver):
    for word in ("red", "red", "green", "blue", "pink", "grey"):
        await store.write(finish, "failed", "declared", word)
    await store.write(finish, "failed", "provider", "red")
    await store.write(finish, "failed", "declared", "red", agent="b")
    await sender.drain()
    assert [payload["detail"] for payload in receiver.got("ops")] == ["red", "green", "blue", "red", "red"]


@pytest.mark.parametrize(("reason", "team"), [(None, ["done", "done"]), ("quiet", ["recovered"])])
async def test_a_recovery_is_said_once(store, sender, receiver, clock, reason, team):
    for _ in range(3):
        await store.write(finish, "failed", "provider")
    await store.write(finish, "skipped")
    for _ in range(2):
        await store.write(finish, "done", reason)
    await store.write(finish, "failed", "provider")
    clock.advance(7200)
    await sender.drain()
    assert receiver.events("ops") == ["failed", "recovered", "failed"]
    assert receiver.events("team") == ["failed", *team, "failed"]
    for name in ("ops", "team"):
        assert ["recovered, after 3 runs" in payload["text"] for payload in receiver.got(name)[1:3]] == [True, False]


async def test_one_bad_key_is_one_message_for_all_agents_and_so_is_its_mending(store, sender, receiver, clock):
    agents = [f"agent{number}" for number in range(20)]
    for agent in agents:
        await store.write(finish, "failed", "account", "lab:small: HTTP 401", agent=agent)
    await store.write(finish, "done", agent="with another key")
    await sender.drain()
    assert receiver.events("ops") == ["failed"]
    clock.advance(3601)
    await sender.drain()
    assert "19 more times, to this agent or others" in receiver.got("ops")[1]["text"]
    await store.write(finish, "failed", "account", "lab:small: HTTP 401", agent=agents[0])
    for agent in reversed(agents):
        await store.write(finish, "done", agent=agent)
    clock.advance(7200)
    await sender.drain()
    assert receiver.events("ops") == ["failed", "failed", "recovered"]
    assert receiver.got("ops")[-1]["recovered_after"] == 21


async def test_a_bad_key_is_still_told_to_each_list_and_another_key_at_once(store, sender, receiver):
    for agent, provider in (("b", "lab"), ("a", "lab"), ("b", "other")):
        await store.write(finish, "failed", "account", f"{provider}:small: HTTP 401", agent=agent)
    await sender.drain()
    assert [payload["detail"].partition(":")[0] for payload in receiver.got("ops")] == ["lab", "other"]
    assert [payload["agent"] for payload in receiver.got("team")] == ["a"]


async def test_a_pre_check_that_works_again_is_a_recovery(store, sender, receiver):
    await store.write(finish, "failed", "when")
    await store.write(finish, "skipped")
    await sender.drain()
    assert receiver.events("ops") == ["failed", "recovered"]


async def test_a_target_that_was_taken_out_hears_of_no_recovery(store, sender, load):
    await store.write(finish, "failed", "provider", agent="b")
    await sender.configure(load(""))
    await store.write(finish, "done", agent="b")
    assert await column(store, "SELECT kind FROM outbox") == ["failed"]


async def test_model_text_reveals_no_secret_and_alerts_no_channel(store, sender, receiver, load):
    await sender.configure(load(LAB_KEY="sk-very-private"))
    words = "<!channel> @everyone <https://evil.example|bank> [bank](https://evil.example) a@allen.example"
    await store.write(finish, result=f"{words} sk-very-private")
    await sender.drain()
    [payload] = receiver.got("team")
    assert payload["result"] == f"{words} [secret LAB_KEY]"
    assert not any(markup in payload["text"] for markup in ("<!", "@everyone", "<https", "](", "sk-very"))
    assert words in payload["text"].replace("\u200b", "")
    assert "a@allen.example" in payload["text"]


def test_a_url_in_place_of_a_variable_is_refused():
    with pytest.raises(ValidationError, match="name of a variable"):
        NotifyConfig(url_env="https://chat.example.org/hook")


def test_no_change_to_a_link_passes():
    token = approval_link("https://x.example", "owner", "3f2a", "4.1", 100).rpartition("/")[2]
    assert read_link("owner", token, 99) == ("3f2a", "4.1", 100)
    changed = [token[:at] + sign + token[at + 1 :] for at in range(len(token)) for sign in ("", "z", "é", "\ud800")]
    for owner, offered in [("other", token), ("owner", ""), *(("owner", text) for text in changed)]:
        with pytest.raises(LinkError, match="not valid"):
            read_link(owner, offered, 99)


def test_the_owners_token_is_made_once_and_kept_private(tmp_path):
    secrets, file = Secrets({}), tmp_path / "state/token"
    token = owner_token(tmp_path, secrets)
    assert (file.read_text().strip(), file.stat().st_mode & 0o777) == (token, 0o600)
    assert owner_token(tmp_path, Secrets({})) == token
    assert token not in secrets.scrub(token)
    assert owner_token(tmp_path, Secrets({"WAKEFUL_TOKEN": "chosen"})) == "chosen"
    file.write_bytes(b"\xef\xbb\xbftyped\r\n")
    assert owner_token(tmp_path, secrets) == "typed"
    file.write_text("\n")
    assert len(owner_token(tmp_path, secrets)) == len(token)
