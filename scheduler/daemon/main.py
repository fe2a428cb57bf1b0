"""The daemon of `wakeful serve`. It starts its services in order, reloads them, and stops them in reverse."""

import asyncio
import contextlib
import gc
import resource
import signal
from pathlib import Path
from typing import Protocol, Self

import structlog

from ...agents.tools.built_in import TRACKED_TOOLS
from ...state.common.clock import Clock
from ...state.common.tasks import keep_going, stop
from ...state.outbox import alerts
from ...state.outbox.subscriptions import EVERY_AGENT
from ...state.queue import definitions, outages
from ...state.queue.entries import EndEntry, FaultEntry, JournalEntry, WaitEntry, WarningEntry
from ...state.rows import RunRow
from ...state.types import MessageKind
from ...triggers.service import TriggerService
from ...triggers.webhook.source import WebhookSource
from ..admin import renames
from ..home.loader import Home, load_home
from ..home.problems import ConfigurationError
from ..home.watcher import HomeWatcher
from ..notify.sender import Sender
from ..observability import logs
from ..observability.tracing import tracer_from
from ..web.server import WebServer
from . import bootstrap, systemd
from .agent_monitor import AgentMonitor
from .clock_monitor import ClockMonitor
from .dispatcher import Dispatcher
from .pruner import Pruner
from .recovery import OutageRecovery

DRAIN_TIMEOUT = 60.0
"""How long the steps in flight may take to end when the daemon stops."""
START_GRACE = 5.0
"""How long a daemon that is told to stop while it starts may take to finish the start."""
_SETTINGS_NEEDING_RESTART = ("listen", "hooks_listen", "database")
log = structlog.get_logger()


class Service(Protocol):
    async def start(self) -> None: ...

    async def close(self) -> None: ...


class Daemon:
    def __init__(self, path: Path, clock: Clock | None = None) -> None:
        self._path = path.absolute()
        self._clock = clock
        self._stack = contextlib.AsyncExitStack()
        self._reloading = asyncio.Lock()
        self._ready = False
        self._settings_problem: str | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ready = False
        await self._stack.aclose()

    async def _start(self) -> None:
        stack = self._stack
        self.store = store = await bootstrap.open_store_for_runs(self._path, stack, self._clock, timeout=0.5)
        # The watcher is made before the home is read, so that it notices an edit in between.
        watcher = HomeWatcher(self._path, self.reload)
        self.home = home = await bootstrap.read_home(self._path, store)
        logs.configure(home.secrets)
        # One broken file must not keep the other agents down after a reboot.
        if home.problems and not home.agents:
            raise ConfigurationError(home.problems)
        self._runtime = await bootstrap.start_runtime(home, store, stack)
        self._runtime.observe = self._observe
        self._tracer = tracer_from(home.secrets)
        if self._tracer:
            stack.callback(self._tracer.close)
        await self._start_service(ClockMonitor(self._runtime))
        self._roster = await bootstrap.open_roster(store, home, self._runtime.node)
        self._triggers = TriggerService(store, home.secrets, self._roster, TRACKED_TOOLS)
        self._sender = Sender(store)
        self.dispatcher = Dispatcher(self._runtime, home.settings.concurrency)
        webhooks = self._triggers.source(WebhookSource).app
        web = WebServer(store, lambda: self.home, webhooks, lambda: self._ready)
        self._monitor = AgentMonitor(self._runtime, lambda: self.home, self._reloading, self._serve)
        await bootstrap.settle_renames(self._runtime, home)
        await self._apply(home, None)
        for service in (self._triggers, web, self._sender):
            await self._start_service(service)
        self.url = web.url
        await self._start_service(OutageRecovery(store, self._runtime.breaker))
        self._runtime.recovers_from_outages = True
        await self.dispatcher.start()
        stack.push_async_callback(self.dispatcher.close, DRAIN_TIMEOUT)
        await self._start_service(Pruner(store, lambda: self.home.settings.retention, self._keeps_history, home.path))
        await self._start_service(self._monitor)
        await self._start_service(watcher)
        await bootstrap.preload_models(self._runtime, home)
        self._ready = True

    def _keeps_history(self, agent: str) -> bool | None:
        if definition := self.home.agents.get(agent):
            return definition.triggers.keeps_history
        return True if agent in self.home.broken else None

    async def _start_service(self, service: Service) -> None:
        await service.start()
        self._stack.push_async_callback(service.close)

    async def reload(self) -> None:
        async with self._reloading:
            before = self.home
            try:
                home = await asyncio.to_thread(load_home, self._path, previous=before)
            except ConfigurationError as error:
                await self._report_broken_settings(str(error.problems[0]))
                return
            self._settings_problem = None
            for key in _SETTINGS_NEEDING_RESTART:
                if getattr(home.settings, key) != getattr(before.settings, key):
                    log.warning("this setting takes effect at the next start", setting=key)
            await renames.detect(self.store, home, self._runtime.node)
            await bootstrap.load_renames(self._runtime, home)
            self.home = home
            bootstrap.update_runtime(self._runtime, home)
            self.dispatcher.concurrency = home.settings.concurrency
            await self._apply(home, before)
            log.info("reloaded", agents=len(self._runtime.agents))

    async def _report_broken_settings(self, problem: str) -> None:
        if problem != self._settings_problem:
            self._settings_problem = problem
            log.error("the settings are broken; nothing is reloaded until they are mended", problem=problem)
            await self.store.write(alerts.announce, EVERY_AGENT, MessageKind.PROBLEM, cause="settings", detail=problem)

    async def _apply(self, home: Home, before: Home | None) -> None:
        """Log the home's new problems, store its definitions and subscriptions, and serve its triggers."""
        for problem in home.problems:
            if before is None or problem not in before.problems:
                log.error("problem in the home", problem=str(problem))
        await self._serve()
        await self._monitor.home_changed()

    async def _serve(self) -> None:
        home, pending = self.home, self._runtime.renaming
        enabled = {name: one for name, one in home.enabled_triggers().items() if name in self._runtime.agents}
        # The triggers of an agent that is being renamed are kept as they were, like those of a broken one.
        suspended = {*pending, *pending.values()} - enabled.keys()
        # So are those of a file that may be put back, until a new agent comes that may take their place.
        if home.agents.keys() <= (known := set(self._roster.agents)):
            suspended |= (self._runtime.expected_until.keys() & known) - home.agents.keys()
        disabled = home.agents.keys() - enabled - suspended
        await self._roster.update(enabled, disabled=disabled, broken={*home.broken, *suspended})
        await self._sender.configure(home)
        await bootstrap.save_definitions(self.store, home)
        await self.store.write(definitions.reconsider_budgets)
        models = {name: agent.config.model for name, agent in self._runtime.agents.items()}
        await self.store.write(outages.reconsider, models)
        await self._triggers.configure(enabled)
        self.dispatcher.request_sweep()

    def _observe(self, run: RunRow, entries: list[JournalEntry]) -> None:
        if self._tracer:
            self._tracer(run, entries)
        for entry in entries:
            if isinstance(entry, EndEntry):
                log.info(f"run {entry.status}", agent=run.agent, run=run.id, reason=entry.reason and entry.reason.value)
            elif isinstance(entry, WaitEntry):
                log.info("run waiting", agent=run.agent, run=run.id, reason=entry.reason.value)
            elif isinstance(entry, FaultEntry | WarningEntry):
                log.warning(f"run met a {entry.kind}", agent=run.agent, run=run.id, cause=entry.text)


async def serve(path: Path) -> None:
    """Run until SIGTERM or SIGINT. Steps in flight then get time to end, unless a second signal comes."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # Each model call in flight takes a file descriptor.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))
    loop, stopping, hung_up = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    daemon, main_task = Daemon(path), asyncio.current_task()
    assert main_task
    has_started = False

    def give_up_start() -> None:
        if not has_started:
            main_task.cancel()

    def on_stop_signal() -> None:
        if not has_started:
            loop.call_later(0 if stopping.is_set() else START_GRACE, give_up_start)
        elif stopping.is_set():
            daemon.dispatcher.abort_steps()
        stopping.set()

    async def reload_on_hangup() -> None:
        while await hung_up.wait():
            hung_up.clear()
            await daemon.reload()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_stop_signal)
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(daemon)
        except asyncio.CancelledError:
            log.info("stopped before the start was complete")
            return
        has_started = True
        stack.push_async_callback(stop, keep_going("reload", reload_on_hangup))
        watchdog = asyncio.create_task(systemd.ping_watchdog())
        # Most of what exists now lives as long as the process, so the collector need not look at it again.
        gc.freeze()
        log.info("ready", url=daemon.url, home=str(daemon.home.path), agents=len(daemon.home.agents))
        systemd.notify("READY=1")
        await stopping.wait()
        systemd.notify("STOPPING=1")
        log.info("stopping")
    await stop(watchdog)
    log.info("stopped")
