"""The steps of the demo. Only the inputs are scripted; the real daemon and a real model do the rest."""

import asyncio
import contextlib
import hmac
import json
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from ...agents.models.local.server import cache_folder
from ...state.common.blocking import in_thread
from ...state.common.formatting import money
from ...state.types import RunStatus
from ..admin.tokens import owner_token
from ..cli.common import REFUSED, CommandContext
from ..cli.follower import Follower
from ..cli.output import print_json, say
from ..cli.run_printer import RunPrinter
from ..errors import StartError
from ..formatting import pluralise, unpriced_warning
from ..home.loader import Home
from ..home.settings import open_store
from ..reports import history
from ..reports.types import RunReport
from .demo_home import WAKEFUL, DemoHome

ORDER = {"customer": "Maple Cafe", "item": "green teapot", "quantity": 2}
INVOICE = (
    "INVOICE 88. From: Harbour Paper Ltd. Bill to: Corner Shop. Boxes EUR 90.00. Tax EUR 18.00. Total due: EUR 108.00\n"
)
TRIGGER_SECONDS = 60
INTERRUPTED = 130

_POLL_INTERVAL = 0.25


async def run_demo(*, as_json: bool) -> int:
    """Run the demo and return the exit code, which is 0 only if all three runs were done."""
    code, task = INTERRUPTED, asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with tempfile.TemporaryDirectory(prefix="wakeful-demo-") as folder, contextlib.suppress(asyncio.CancelledError):
        async with contextlib.aclosing(DemoHome(Path(folder))) as demo_home:
            home = demo_home.create()
            await _fetch_model(home)
            store = open_store(home.path, home.settings)
            try:
                scenario = _Scenario(
                    demo_home, CommandContext(home.path, home.settings, home.secrets, store), quiet=as_json
                )
                done = await scenario.play()
                code = 0 if done else REFUSED
                await scenario.print_summary(done)
                if not as_json and (models := home.unpriced_models()):
                    say(unpriced_warning(models), fg="yellow")
                if done and not as_json and sys.stdin.isatty() and sys.stdout.isatty():
                    await scenario.keep_serving()
            finally:
                await store.close()
    return code


async def _fetch_model(home: Home) -> None:
    """Download the embedded model here rather than in the daemon, so that the progress shows."""
    if embedded := home.catalog.embedded(home.settings.model[0]):
        from ...agents.models.local.fetch import fetch

        try:
            await in_thread(fetch, embedded, cache_folder(home.secrets))
        except Exception as error:
            cause = " ".join(str(error).split())
            raise StartError(f"the model could not be fetched: {cause}; WAKEFUL_MODEL chooses another") from error


class _Scenario:
    def __init__(self, demo_home: DemoHome, context: CommandContext, *, quiet: bool) -> None:
        self._demo_home, self._context, self._quiet = demo_home, context, quiet
        self._followed: set[str] = set()

    async def play(self) -> bool:
        demo_home, model = self._demo_home, self._context.settings.model[0]
        self._say(f"Wakeful on {model}, in the temporary home {demo_home.path}", bold=True)
        if model == "local:default":
            self._say("This model is small: it manages narrow jobs with one or two tools, and no more.", dim=True)
        self._say(f"The daemon is up as process {await demo_home.start_daemon()}. Its page: {self._login_link()}")

        self._announce("1. An order arrives by signed webhook", body := json.dumps(ORDER))
        signature = hmac.new(demo_home.secret.encode(), body.encode(), "sha256").hexdigest()
        headers = {"Content-Type": "application/json", "X-Hub-Signature-256": f"sha256={signature}"}
        (await demo_home.client.post("/hooks/orders", content=body, headers=headers)).raise_for_status()
        if not await self._next_run_succeeds():
            return False

        self._announce("2. An invoice is dropped into a folder", INVOICE.strip())
        (demo_home.inbox / "invoice-88.txt").write_text(INVOICE)
        if not await self._next_run_succeeds():
            return False

        self._announce("3. The daemon is restarted", "All that it knows from here on comes from its database.")
        await demo_home.stop_daemon()
        demo_home.add_agent("digest")
        self._say(f"It is up again as process {await demo_home.start_daemon()}.")

        self._announce("4. A scheduled digest comes due", "It is given nothing but the saved notes.")
        return await self._next_run_succeeds()

    async def print_summary(self, done: bool) -> None:
        runs = await self._context.store.read(history.runs)
        if self._quiet:
            print_json(runs)
        elif done:
            spent = (
                f"{pluralise(sum(run['tokens'] for run in runs), 'token')}, {money(sum(run['usd'] for run in runs))}"
            )
            say(f"\nAll {len(runs)} runs are done: {spent}.", bold=True, fg="green")
        else:
            say("\nThe demo stops here, as that run was not done.", bold=True, fg="red", err=True)

    async def keep_serving(self) -> None:
        demo_home = self._demo_home
        order = json.dumps({"customer": "Pine Hotel", "item": "red kettle", "quantity": 5})
        invoice = shlex.quote(str(demo_home.inbox / "mine.txt"))
        digest = shlex.join([*WAKEFUL, "run", "digest", "--home", str(demo_home.path)])
        say(
            f"\nThe daemon stays up until Ctrl-C, which removes its home. In another terminal, send your own:\n\n"
            f"  curl {demo_home.url}/hooks/orders/by-hand -H 'Authorization: Bearer {demo_home.secret}' \\\n"
            f"    -H 'Content-Type: application/json' -d '{order}'\n"
            f"  echo 'INVOICE 5. From: Elm Tools. Total due: EUR 42.00' > {invoice}\n"
            f"  {digest}\n\n"
            f"Or open the page: {self._login_link()}"
        )
        while True:
            await self._follow(await self._next_run())

    async def _next_run_succeeds(self) -> bool:
        try:
            run = await asyncio.wait_for(self._next_run(), TRIGGER_SECONDS)
        except TimeoutError:
            raise StartError(f"no run began within {TRIGGER_SECONDS} seconds") from None
        return (await self._follow(run))["status"] == RunStatus.DONE

    async def _next_run(self) -> RunReport:
        while True:
            self._demo_home.raise_if_daemon_exited()
            if new := [run for run in await self._context.store.read(history.runs) if run["id"] not in self._followed]:
                return new[-1]
            await asyncio.sleep(_POLL_INTERVAL)

    async def _follow(self, run: RunReport) -> RunReport:
        """Follow the run until it ends or waits, and return its report."""
        self._followed.add(run["id"])
        printer = None if self._quiet else RunPrinter(self._context.settings.zone)
        if printer:
            printer.heading(run)
        follower = Follower(self._context, run["id"], printer)
        await follower.follow_while_daemon_is_up()
        self._demo_home.raise_if_daemon_exited()
        if printer:
            await follower.print_outcome()
        return await self._context.store.read(history.run, run["id"])

    def _login_link(self) -> str:
        return f"{self._demo_home.url}/login?token={owner_token(self._context.path, self._context.secrets)}"

    def _announce(self, title: str, detail: str) -> None:
        self._say(f"\n{title}", bold=True, fg="magenta")
        self._say(detail, dim=True)

    def _say(self, text: str, **style: Any) -> None:
        if not self._quiet:
            say(text, **style)
