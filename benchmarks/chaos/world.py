"""The agents under test, and the outside world's own records of what they did."""

import contextlib
import random
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from support.home import HOOK, Home
from support.model_protocols import Request
from support.model_server import ModelServer, Step, calls, say
from support.postgres import free_port
from wakeful.scheduler.home.settings import open_store, read_settings

CAP = 40_000
"""The daily tokens of the agent `capped`, which is sent more work than that pays for."""
TAG = re.compile(r"job (\w+) stage (\w+) sale (\d+)")
_JOB = re.compile(r'<event-(\w+)>|schedule fired: \{"id":"(\w+)"|Your task, from \S+\n(\w+)')
_ORDER = ("look", "keep", "pay", "delegate", "refund", "finish")
_ERRAND = ("pay", "finish")
_TOOLS = """
    import asyncio
    import time

    def effect(*words):
        with open({ledger!r}, "a") as ledger:
            ledger.write(" ".join(words) + "\\n")

    @tool(effect="read")
    async def look(job: str, page: int) -> str:
        return f"job {{job}} page {{page}} " * 550

    @tool(effect="idempotent")
    async def put(job: str, ctx: Context) -> str:
        effect("put", job, ctx.idempotency_key)
        await asyncio.sleep(0.01)
        return "put"

    @tool
    def pay(job: str) -> str:
        time.sleep(0.01)
        effect("pay", job)
        time.sleep(0.02)
        return "paid"

    @tool(approve=True)
    async def refund(job: str) -> str:
        effect("refund", job)
        await asyncio.sleep(0.02)
        return "refunded"
"""


class Sale(NamedTuple):
    agent: str
    job: str
    turn: tuple[str, int]
    """The same for two requests that ask for the same step."""


class World:
    """A job is a run's event. An order goes through every kind of step; the other agents pay once and finish."""

    def __init__(self, folder: Path, model: ModelServer, database: str | None, seed: int) -> None:
        self.home, self.model = Home(folder / "home", model, database), model
        self.ledger = folder / "effects"
        self.ledger.touch()
        self.sales: list[Sale] = []
        self.billed: Counter[str] = Counter()
        self.acknowledged: dict[str, str] = {}
        """The event id that each delivery was given."""
        self.dropped: set[str] = set()
        self.approved: Counter[tuple[str, ...]] = Counter()
        self.notices: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        """The message ids under which each run's `done` arrived."""
        self._random = random.Random(seed)
        self._receiver_port = free_port()
        model.respond = self._respond
        self._furnish()

    def effects(self) -> Counter[tuple[str, ...]]:
        return Counter(tuple(line.split()) for line in self.ledger.read_text().splitlines())

    def agent(self, name: str, **keys: object) -> None:
        ample = {"steps": 100, "tokens": "9M", "usd": 99, "daily_tokens": "9000M", "daily_usd": 99_000}
        defaults = {"tools": ["pay"], "budget": ample, "model_settings": {"max_tokens": 512}, "concurrency": 32}
        self.home.agent(name, f"You are {name}.", **defaults | keys)

    def add_other_triggers(self) -> None:
        self.agent("filer", triggers=[{"watch": "inbox/*.txt", "settle": "50ms"}], thread=None)
        keep_all = {"catch_up": "all", "overlap": "queue"}
        self.agent("clock", triggers=[{"every": "2s", **keep_all}, {"cron": "* * * * *", **keep_all}], thread=None)
        self.agent("capped", triggers=[HOOK], thread=None, budget={"daily_tokens": CAP})

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Receive notifications, and reach the database as the owner's commands do."""
        receiver = web.ServerRunner(web.Server(self._receive, access_log=None), shutdown_timeout=1)
        await receiver.setup()
        await web.TCPSite(receiver, "127.0.0.1", self._receiver_port).start()
        self.store = open_store(self.home.path, read_settings(self.home.path)[0])
        try:
            yield
        finally:
            await self.store.close()
            await receiver.cleanup()

    def _furnish(self) -> None:
        home = self.home
        home.settings(tables='[budget]\ndaily_tokens = "9000M"\ndaily_usd = 99000', context=20_000)
        home.write(".env", (home.path / ".env").read_text() + f"RECEIVER=http://127.0.0.1:{self._receiver_port}/\n")
        home.tools(_TOOLS.format(ledger=str(self.ledger)))
        self.agent(
            "orders",
            triggers=[HOOK],
            thread="body.thread",
            tools=["look", "remember", "set_state", "put", "pay", "refund", "agent:helper"],
            then=f'echo "then $WAKEFUL_RUN" >> {self.ledger}; sleep 0.02',
            notify=[{"url_env": "RECEIVER", "events": ["done"]}],
        )
        self.agent("helper")
        self.agent("follower", triggers=[{"after": "orders"}], thread=None)

    async def _receive(self, request: web.BaseRequest) -> web.Response:
        with contextlib.suppress(ConnectionError):
            notice = await request.json()
            self.notices[notice["id"], notice["event"]].add(request.headers["webhook-id"])
        return web.Response()

    def _respond(self, request: Request) -> Step:
        agent, job, stage = _place(request)
        said = sum(message["role"] == "assistant" for message in request.messages)
        tag = f"job {job} stage {stage} sale {len(self.sales)}"
        self.sales.append(Sale(agent, job, (stage, said)))
        usage = len(request.raw) // 4, 100
        self.billed[agent] += sum(usage)
        step = say(tag) if stage == "summary" else calls(*_calls(stage, job)).but(text=tag)
        return step.but(usage=usage, delay=self._random.uniform(0, 0.04))


def _place(request: Request) -> tuple[str, str, str]:
    """The agent, its job, and the stage that comes next."""
    if not request.tools:
        return "orders", re.findall(r"job (\w+) page", request.text)[-1], "summary"
    agent, job = re.findall(r"You are (\w+)\.", request.system)[-1], "".join(_JOB.findall(request.text)[-1])
    plan = _ORDER if agent == "orders" else _ERRAND
    said = [message["content"] for message in request.messages if message["role"] == "assistant"]
    if not said:
        return agent, job, plan[f"job {job} stage summary" in request.text]
    last = TAG.findall(said[-1])[0][1]
    # Like a real model, it tries again when it is not told that a call worked.
    again = last == "finish" or "outcome is unknown" in request.results[-1]
    return agent, job, last if again else plan[plan.index(last) + 1]


def _calls(stage: str, job: str) -> list[tuple[str, dict[str, object]]]:
    return {
        "look": [("look", {"job": job, "page": page}) for page in range(4)],  # Enough to need a summary.
        "keep": [
            ("remember", {"title": job, "text": "seen"}),
            ("put", {"job": job}),
            ("set_state", {"key": "last", "value": job}),
        ],
        "delegate": [("agent_helper", {"task": f"{job}x"})],
        "finish": [("finish", {"summary": f"did {job}"})],
    }.get(stage, [(stage, {"job": job})])
