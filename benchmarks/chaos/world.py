"""The agents under test, and the outside world's own records of what they did.

The times in these records are real ones, whatever the daemons' clock shows.
"""

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web

from support.home import HOOK, Home
from support.model_server import ModelServer
from support.postgres import free_port
from wakeful.scheduler.home.settings import open_store, read_settings
from wakeful.state.common.clock import Clock

from .agents import AgentFile
from .clock import SystemClock
from .provider import Provider
from .warm import CLOCK_FILE, KEY_VARIABLE

CAP = 40_000
"""The daily tokens of the agent `capped`, which is sent more work than that pays for."""
TICK = 2
"""The seconds between two ticks of the agent `clock`."""
GLOBS = ("inbox/*.txt", "inbox/*.{txt,csv}", "inbox/**/*.{txt,csv}")
"""What the agent `filer` may watch, from the narrowest to the one that covers all its files."""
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


@dataclass
class Span:
    start: float = field(default_factory=time.time)
    end: float = math.inf


@contextlib.contextmanager
def recorded_in(spans: list[Span]) -> Iterator[None]:
    spans.append(span := Span())
    try:
        yield
    finally:
        span.end = time.time()


class CappedSpend(NamedTuple):
    billed: int
    booked_by_day: dict[str, int]


class World:
    def __init__(self, folder: Path, model: ModelServer, database: str | None, seed: int) -> None:
        self.home, self.model, self.provider = Home(folder / "home", model, database), model, Provider(seed)
        self.clock = SystemClock(self.home.path / CLOCK_FILE)
        self.ledger, self.files = folder / "effects", folder / "files"
        self.ledger.touch()
        self.agents: dict[str, AgentFile] = {}
        """The agents by their first names."""
        self.addresses: dict[str, str] = {}
        """The name under which the senders know an agent that has been renamed."""
        self.lag = 20.0 if database else 10.0
        """How long an edit may take to reach every daemon. One node among several may be frozen meanwhile."""
        self.acknowledged: dict[str, str] = {}
        """The event id that each delivery was given."""
        self.turned_away: list[tuple[str, float]] = []
        """The agent and the time of each delivery that found no webhook."""
        self.dropped: set[str] = set()
        self.approved: Counter[tuple[str, ...]] = Counter()
        self.requests_read: set[tuple[str, int]] = set()
        """The run and the journal position of each request for approval that the owner has read."""
        self.notices: defaultdict[tuple[str | None, str], dict[str, Any]] = defaultdict(dict)
        """By run and kind, the notifications that arrived under each message id."""
        self.absences: defaultdict[str, list[Span]] = defaultdict(list)
        """When the owner had taken each agent, or its triggers, out of service."""
        self.clock_steps: list[Span] = []
        self.freezes: list[Span] = []
        self.ticking: Span | None = None
        """From when to when the schedules were meant to fire."""
        self.ticks_seen: list[float] = []
        self.capped_spend: CappedSpend | None = None
        """What `capped` had spent when the owner raised its limit."""
        self._receiver_port = free_port()
        model.respond = self.provider.respond
        self._furnish()

    def effects(self) -> Counter[tuple[str, ...]]:
        return Counter(tuple(line.split()) for line in self.ledger.read_text().splitlines())

    def add_agent(self, name: str, **keys: object) -> None:
        self.agents[name] = AgentFile(self.home.path, name, keys)
        self.agents[name].save()

    def add_other_agents(self) -> None:
        """Add the agents that no order involves, and have the owner told of problems."""
        settings = (self.home.path / "wakeful.toml").read_text()
        self.home.write("wakeful.toml", f'{settings}\n[[notify]]\nurl_env = "RECEIVER"\nevents = ["failed"]\n')
        watch, keep_all = {"watch": GLOBS[0], "settle": "50ms"}, {"catch_up": "all", "overlap": "queue"}
        self.add_agent("filer", triggers=[watch], thread=None, workspace=str(self.files))
        schedules = [{"every": f"{TICK}s", **keep_all}, {"cron": "* * * * *", **keep_all}]
        self.add_agent("clock", triggers=schedules, thread=None)
        self.add_agent("capped", triggers=[HOOK], thread=None, budget={"daily_tokens": CAP})
        self.add_agent(
            "teller",
            triggers=[HOOK],
            thread=None,
            tools=["refund"],
            approve=["then"],
            then=self._then(seconds=0.2),
            notify=[{"url_env": "RECEIVER", "events": ["waiting"]}],
        )

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Receive notifications, and reach the database as the owner's commands do."""
        receiver = web.ServerRunner(web.Server(self._receive, access_log=None), shutdown_timeout=1)
        await receiver.setup()
        await web.TCPSite(receiver, "127.0.0.1", self._receiver_port).start()
        self.store = open_store(self.home.path, read_settings(self.home.path)[0], Clock(self.clock.now))
        try:
            yield
        finally:
            await self.store.close()
            await receiver.cleanup()

    def _furnish(self) -> None:
        home = self.home
        home.settings(tables='[budget]\ndaily_tokens = "9000M"\ndaily_usd = 99000', context=20_000)
        settings = (home.path / "wakeful.toml").read_text()
        home.write("wakeful.toml", settings.replace("base_url", f'api_key_env = "{KEY_VARIABLE}"\nbase_url'))
        home.write(".env", (home.path / ".env").read_text() + f"RECEIVER=http://127.0.0.1:{self._receiver_port}/\n")
        home.tools(_TOOLS.format(ledger=str(self.ledger)))
        self.add_agent(
            "orders",
            triggers=[HOOK],
            thread="body.thread",
            tools=["look", "remember", "set_state", "put", "pay", "refund", "agent:helper"],
            then=self._then(seconds=0.02),
            notify=[{"url_env": "RECEIVER", "events": ["done"]}],
        )
        self.add_agent("helper")
        self.add_agent("follower", triggers=[{"after": "orders"}], thread=None)

    def _then(self, seconds: float) -> str:
        return f'echo "then $WAKEFUL_RUN" >> {self.ledger}; sleep {seconds}'

    async def _receive(self, request: web.BaseRequest) -> web.Response:
        with contextlib.suppress(ConnectionError):
            notice = await request.json()
            self.notices[notice["id"], notice["event"]][request.headers["webhook-id"]] = notice
        return web.Response()
