"""A home with every journal kind and every wait reason must open and go on in every later release.

The release at commit b344637 wrote `stored_home_full.json`. Its daemon ran against the scripted model, and was killed.
Later code must never regenerate or edit that file, because the file stands for the homes that users already have.

Each agent is named after the state that it was left in. `sent` holds the last request that the model got from it.
Tools and commands append to `effects` in the workspace. That file was not stored, so each line in it is a new effect.
"""

import asyncio
import hashlib
import json
import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from datetime import datetime
from pathlib import Path

import httpx
import pytest
import structlog
from aiohttp import web
from aiohttp.test_utils import TestServer
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine
from typer.testing import CliRunner

from support.home import HOOK_SECRET, OWNER_TOKEN, until
from support.model_server import call, finish, say
from support.run_states import column
from wakeful.scheduler.cli.app import app
from wakeful.state.db.engine import MIGRATIONS

STORED = json.loads(Path(__file__).with_name("stored_home_full.json").read_text())
RUNS = STORED["tables"]["runs"]
JOURNAL = [entry | {"body": json.loads(entry["body"])} for entry in STORED["tables"]["journal"]]
LAST_RUN = {run["agent"]: run for run in RUNS}
HOUR = 3600

# Only `wakeful test` writes `canned`, to a database that it throws away.
FIELDS = {
    "checked": "output previous",
    "prompt": "setup text attachments after stale carried",
    "reply": "model text calls stop native usage tokens nanos ms",
    "fault": "model fault text window tokens nanos",
    "intent": "call tool effect",
    "result": "call text error unknown key whole mark ms",
    "notice": "text call planned mark",
    "wait": "reason call text until tool arguments",
    "answer": "call by verdict reason text output event",
    "summary": "model text usage tokens nanos ms",
    "verdict": "call passed text",
    "then": "call code text",
    "lesson": "model text usage tokens nanos ms",
    "warning": "cause text",
    "cut": "tokens nanos",
    "end": "status reason detail",
    "resumed": "afresh",
    "allowed": "steps seconds budget models",
}
WAIT_REASONS = ["approval", "question", "sleep", "rest", "budget", "provider", "subagent"]


def entries_of(run):
    return [entry for entry in JOURNAL if entry["run"] == run["number"]]


def unpack(home):
    home.settings(tables=STORED["models"])
    for name, text in STORED["files"].items():
        home.write(name, text)
    (home.path / "work/then_approval").mkdir()
    file = home.write("state/wakeful.db", "")
    with create_engine(f"sqlite:///{file}").begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        command.upgrade(config, STORED["revision"])
    with closing(sqlite3.connect(file)) as database, database:
        for table, rows in STORED["tables"].items():
            for row in rows:
                names, marks = ", ".join(row), ", ".join("?" * len(row))
                values = [bytes.fromhex(value["hex"]) if isinstance(value, dict) else value for value in row.values()]
                database.execute(f"INSERT INTO {table} ({names}) VALUES ({marks})", values)


class Owner:
    """The owner works through the API. The model follows each agent's `scripts`, and then finishes."""

    def __init__(self, home, client):
        self.home, self.client = home, client
        self.scripts, self.requests, self.notifications = defaultdict(list), defaultdict(list), []

    def respond(self, request):
        if not request.tools:
            return say("A new summary.")
        agent = re.match(r"You are (\w+)\.", request.system)[1]
        self.requests[agent].append(request)
        return self.scripts[agent].pop(0) if self.scripts[agent] else finish("went on")

    async def receive(self, request):
        self.notifications.append((request.headers["webhook-id"], await request.json()))
        return web.Response()

    async def wakeful(self, *arguments):
        arguments = [*arguments, "--home", str(self.home.path)]
        result = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    async def get(self, path):
        return (await self.client.get(path)).raise_for_status()

    async def report(self, path):
        return (await self.get(f"/api{path}")).json()

    async def act(self, agent, action, **body):
        """Act on the agent's last stored run."""
        (await self.client.post(f"/api/runs/{LAST_RUN[agent]['id']}/{action}", json=body)).raise_for_status()

    async def hook(self, agent, body, **headers):
        headers["Authorization"] = f"Bearer {HOOK_SECRET}"
        return (await self.client.post(f"/hooks/{agent}", json=body, headers=headers)).json()["run_id"]

    async def waiting(self, agent):
        """Return the request of the agent's last stored run, once it has one."""

        async def request():
            return (await self.report(f"/runs/{LAST_RUN[agent]['id']}"))["request"]

        return await until(request)

    async def result(self, run_id):
        async def ended():
            run = await self.report(f"/runs/{run_id}")
            return run["ended_at"] and run

        run = await until(ended)
        assert run["status"] == "done", run
        return run["result"]

    async def new_events(self, agent, count):
        """Return the agent's events that were not stored, once there are this many and their runs are done."""
        stored = {event["id"] for event in STORED["tables"]["events"]}

        async def enough():
            events = [event for event in await self.report(f"/events?agent={agent}") if event["id"] not in stored]
            return len(events) >= count and events

        events = await until(enough)
        for event in events:
            await self.result(event["run_id"])
        return [(await self.report(f"/events/{event['number']}"))["data"] for event in reversed(events)]

    def effects(self):
        return {file.parent.name: file.read_text().splitlines() for file in self.home.path.glob("work/*/effects")}

    def added(self, agent):
        """Check that the agent's first request continues the stored one, and return what follows, but for the time."""
        request, sent = self.requests[agent][0], STORED["sent"][agent]
        tools = hashlib.sha256(json.dumps(request.body["tools"], sort_keys=True).encode()).hexdigest()[:16]
        assert tools == sent["tools"], agent
        for now, before in zip(request.messages[: len(sent["messages"])], sent["messages"], strict=True):
            if str(before["content"]).startswith('{"error":'):  # The first release sent a failure's text as JSON.
                before = before | {"content": f"Error: {json.loads(before['content'])['error']}"}
            # The library fills in empty reasoning only for the replies since the last user message.
            assert {"reasoning_content": ""} | now == {"reasoning_content": ""} | before, agent
        added = request.messages[len(sent["messages"]) :]
        return [message for message in added if not str(message["content"]).startswith("It is now ")]

    def assert_goes_on(self, agent, *parts):
        """Each of the messages that follow the stored request holds its part."""
        added = [json.dumps(message) for message in self.added(agent)]
        assert len(added) == len(parts), (agent, added)
        for part, message in zip(parts, added, strict=True):
            assert part in message, agent


@pytest.fixture
async def owner(home, model, clock, database_url, monkeypatch):
    """The home is unpacked, and the clock stands just after the kill. The test starts the daemon."""
    headers = {"Authorization": f"Bearer {OWNER_TOKEN}"}
    async with httpx.AsyncClient(base_url=home.url, headers=headers, trust_env=False, verify=False) as client:
        owner, receiver = Owner(home, client), web.Application()
        model.respond = owner.respond
        receiver.router.add_post("/team", owner.receive)
        async with TestServer(receiver, host="127.0.0.1") as server:
            monkeypatch.setenv("TEAM", f"http://127.0.0.1:{server.port}/team")
            unpack(home)
            if database_url:
                await owner.wakeful("move")
            clock.advance(STORED["at"] - clock.now())
            yield owner
            await home.stop()
    structlog.reset_defaults()


def test_the_data_holds_every_journal_kind_and_wait_reason():
    found = defaultdict(set)
    for entry in JOURNAL:
        found[entry["kind"]] |= entry["body"].keys()
    assert found == {kind: set(fields.split()) for kind, fields in FIELDS.items()}
    assert {run["reason"] for run in RUNS if run["status"] == "waiting"} == set(WAIT_REASONS)
    statuses = {"queued", "running", "waiting", "done", "skipped", "stopped", "failed", "cancelled"}
    assert {run["status"] for run in RUNS} == statuses


async def test_runs_that_wait_for_the_owner_go_on(home, owner):
    await home.start()
    asked = {
        "tool_approval": ("pay", {"amount": 3}),
        "then_approval": ("then", {"result": "right", "output": {"n": 2}}),
        "plan_approval": ("plan", {"plan": "Pay one."}),
        "unknown": ("wire", {"amount": 2}),
    }
    owner.scripts["plan_approval"] = [call("pay", amount=1)]
    owner.scripts["worker"] = [finish("part three", output={"n": 3})]
    for agent, expected in asked.items():
        request = await owner.waiting(agent)
        assert (request["tool"], request["arguments"]) == expected
        await owner.act(agent, "approve", call=request["call"])
    assert "approved" not in owner.requests
    await owner.client.post("/api/agents/approved/unpause", json={})
    await owner.act("worker", "answer", text="The third.")
    asking, queued = [run["id"] for run in RUNS if run["agent"] == "question"]
    await owner.client.post(f"/api/runs/{asking}/answer", json={"text": "A dot."})

    for agent in ("tool_approval", "approved", "plan_approval", "unknown", "subagent", "question"):
        assert await owner.result(LAST_RUN[agent]["id"]) == "went on"
    assert await owner.result(LAST_RUN["then_approval"]["id"]) == "right"
    owner.assert_goes_on("tool_approval", "Three is next.", "paid 3")
    owner.assert_goes_on("approved", "pay", "paid 1")
    owner.assert_goes_on("plan_approval", "Pay one.", "carry out the plan")
    owner.assert_goes_on("unknown", "wire", "wired 2")
    owner.assert_goes_on("worker", "Which part?", "The third.")
    owner.assert_goes_on("subagent", "part 3", "part one", "no part two", "part three")
    owner.assert_goes_on("question", "What is in the picture?", "A dot.")
    first, second = owner.requests["question"]
    assert b"data:image/png;base64,iVBOR" in first.raw and "next in line" in second.text
    assert (await owner.result(asking), await owner.result(queued)) == ("went on", "went on")

    effects = owner.effects()
    [given_to_then], [wired] = effects.pop("then_approval"), effects.pop("unknown")
    assert json.loads(given_to_then)["output"] == {"n": 2} and "then_approval" not in owner.requests
    assert wired.split()[0] == "2"
    assert effects == {"tool_approval": ["3"], "approved": ["1"], "plan_approval": ["1"]}


async def test_runs_that_were_killed_repeat_no_effect(home, owner):
    await home.start()
    assert await owner.result(LAST_RUN["killed_call"]["id"]) == "went on"
    owner.assert_goes_on("killed_call", "pay", "paid 1", "unknown")

    stored = LAST_RUN["killed_model"]
    assert await owner.result(stored["id"]) == "went on"
    assert owner.added("killed_model") == []
    run = await owner.report(f"/runs/{stored['id']}")
    cut, reply = [entry for entry in run["timeline"] if entry["position"] >= stored["length"] and "tokens" in entry]
    assert (cut["kind"], cut["tokens"]) == ("cut", stored["held_tokens"])
    assert run["tokens"] == stored["tokens"] + stored["held_tokens"] + reply["tokens"]
    await owner.new_events("late_follower", 1)  # Its run is the only other one that calls the model.
    assert not any(await column(home.store, "SELECT held_tokens FROM spend"))

    assert "may have taken effect" in (await owner.waiting("killed_then"))["text"]
    assert owner.effects() == {}
    await owner.act("killed_then", "approve")
    assert await owner.result(LAST_RUN["killed_then"]["id"]) == "Booked."
    assert owner.effects() == {"killed_then": ["then"]} and "killed_then" not in owner.requests


async def test_runs_that_wait_for_a_time_go_on_at_that_time(home, owner, clock):
    [long] = [entry for entry in JOURNAL if "whole" in entry["body"]]
    owner.scripts["sleep"] = [call("read_file", path=f"result:{long['run']}-{long['position']}")]
    await home.start()
    assert await owner.hook("batch", {"item": "pear"}, **{"Idempotency-Key": "second"}) == LAST_RUN["batch"]["id"]
    assert await owner.hook("batch", {"item": "plum"}) == LAST_RUN["batch"]["id"]
    await owner.result(LAST_RUN["killed_model"]["id"])
    assert not owner.requests.keys() & {"sleep", "rest", "provider", "budget", "batch", "memory"}

    clock.advance(2 * HOUR)
    for agent in ("sleep", "rest", "provider", "batch"):
        assert await owner.result(LAST_RUN[agent]["id"]) == "went on"
    owner.assert_goes_on("sleep", "7200", "You slept.")
    owner.assert_goes_on("rest", "pay", "paid 2")
    assert owner.added("provider") == []
    assert "line 1300" not in long["body"]["text"] and "line 1300" in owner.requests["sleep"][1].results[-1]
    [batch] = owner.requests["batch"]
    assert re.findall(r"apple|pear|plum", batch.text) == ["apple", "pear", "plum"]

    # The pre-check's stored output says that nothing has changed.
    again = await owner.hook("sleep", {})
    assert (await home.ended(again)).reason == "unchanged"

    [wake] = await owner.new_events("memory", 1)
    assert wake["body"] == {"key": "reorder", "prompt": "Order more mugs."}
    for remembered in ("Order more mugs.", "Mugs come from Delft.", "Use port 8443.", '{"open": 7}'):
        assert remembered in owner.requests["memory"][0].text
    assert [note["title"] for note in await owner.report("/agents/memory/notes?search=Delft")] == ["Supplier"]

    assert "budget" not in owner.requests
    clock.advance(5 * HOUR)
    assert await owner.result(LAST_RUN["budget"]["id"]) == "went on"
    owner.assert_goes_on("budget", "pay", "paid 1")
    assert owner.effects() == {}


async def test_a_summarised_run_keeps_its_plan_its_doubt_and_its_idempotency_key(home, owner):
    [key] = [entry["body"]["key"] for entry in entries_of(LAST_RUN["summarised"]) if "key" in entry["body"]]
    home.write("tools/mine.py", STORED["files"]["tools/mine.py"].replace("600 * hang", "0"))
    owner.scripts["summarised"] = [call("wire", amount=2, hang=True)]
    await home.start()
    await owner.act("summarised", "answer", text="Yes.")
    assert "may have taken effect" in (await owner.waiting("summarised"))["text"]
    await owner.act("summarised", "approve")
    assert await owner.result(LAST_RUN["summarised"]["id"]) == "went on"
    owner.assert_goes_on("summarised", "Go on?", "Yes.")
    assert owner.effects() == {"summarised": [f"2 {key}"]}


async def test_a_kept_conversation_goes_on(home, owner):
    await home.start()
    assert await owner.hook("chat", {"text": "Large"}) == LAST_RUN["chat"]["id"]
    await owner.result(LAST_RUN["chat"]["id"])
    await owner.result(await owner.hook("chat", {"text": "Thank you"}))
    owner.assert_goes_on("chat", "Which size?", "Large")
    answered, following = owner.requests["chat"]
    assert "Kim likes teal" in answered.text and "Briefly: yes." in answered.text
    assert following.messages[: len(answered.messages)] == answered.messages and "Thank you" in following.text


async def test_failed_and_stopped_runs_resume(home, owner):
    await home.start()
    results = {"failed": "went on", "stopped": "went on", "failed_then": "Booked."}
    for agent, result in results.items():
        await owner.act(agent, "resume")
        assert await owner.result(LAST_RUN[agent]["id"]) == result
    assert [message["role"] for message in owner.requests["failed"][0].messages] == ["system", "user"]
    owner.assert_goes_on("stopped", "pay", "paid 2", "resumed")
    assert owner.effects() == {"failed_then": ["then"]} and "failed_then" not in owner.requests


async def test_triggers_neither_fire_again_nor_skip(home, owner, clock):
    """The daemon was killed just after 17:00, and starts again at 19:00. Its `every` of 90m last fired at 17:00."""
    home.write("work/watch/inbox/changed.txt", "changed again\n")
    home.write("work/watch/inbox/new.txt", "new\n")
    clock.advance(2 * HOUR)
    await home.start()
    await owner.new_events("timer", 4)
    clock.advance(HOUR)
    fired = await owner.new_events("timer", 6)
    assert sorted((f"{datetime.fromisoformat(event['time']):%H:%M}", event["kind"]) for event in fired) == [
        ("18:00", "cron"),
        ("18:30", "every"),
        ("18:50", "at"),
        ("19:00", "cron"),
        ("20:00", "cron"),
        ("20:00", "every"),
    ]
    # The unchanged file is the oldest, so it would fire first.
    files = await owner.new_events("watch", 2)
    assert sorted(event["path"] for event in files) == ["inbox/changed.txt", "inbox/new.txt"]


async def test_undelivered_messages_leave_once(home, owner):
    await home.start()
    [event] = await owner.new_events("late_follower", 1)
    assert (event["body"]["run_id"], event["body"]["result"]) == (LAST_RUN["news"]["id"], "Prices fell.")
    await until(lambda: owner.notifications)
    await home.stop()
    [(webhook_id, message)] = owner.notifications
    assert (webhook_id, message["event"], message["result"]) == (STORED["webhook_id"], "done", "Prices fell.")
    assert len(owner.requests["late_follower"]) == 1 and not owner.requests.keys() & {"news", "follower"}


async def test_every_stored_run_can_be_shown(home, owner):
    for run in RUNS:
        shown = await owner.wakeful("show", run["id"], "--full", "--prompt")
        assert run["status"] in shown and run.get("result", "") in shown
    await home.start()
    await owner.client.get("/login", params={"token": OWNER_TOKEN})
    for run in RUNS:
        timeline = (await owner.report(f"/runs/{run['id']}"))["timeline"]
        results = [made["result"] for entry in timeline for made in entry.get("calls", ()) if made["result"]]
        reported = {entry["position"]: entry for entry in timeline + results}
        page = (await owner.get(f"/runs/{run['id']}")).text
        await owner.get(f"/runs/{run['id']}/prompts")
        for entry in entries_of(run):
            if entry["kind"] == "intent":
                continue
            # The API leaves these fields out, or gives them in another form.
            changed = {"native", "nanos", "carried", "after", "mark", "usage", "until", "calls"}
            fields = {name: value for name, value in entry["body"].items() if name not in changed}
            expected = fields | {"kind": entry["kind"]}
            assert {name: reported[entry["position"]].get(name) for name in expected} == expected
            assert entry["kind"] == "result" or f'id="entry-{entry["position"]}"' in page
    for path in ("/", "/runs", "/events", "/cost", "/agents", "/agents/memory/notes"):
        await owner.get(path)
