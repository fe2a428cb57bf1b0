"""The demo's course. Only the inputs are fixed; all that follows is the daemon's and the model's doing."""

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
from ..admin.tokens import owner_token
from ..cli.common import REFUSED, Opened
from ..cli.follower import Follower
from ..cli.output import print_json, say
from ..cli.run_printer import RunPrinter
from ..errors import StartError
from ..formatting import Report, counted, unpriced
from ..home.loader import Home
from ..home.settings import open_store
from ..reports import history
from .stage import WAKEFUL, Stage

ORDER = {"customer": "Maple Cafe", "item": "green teapot", "quantity": 2}
INVOICE = (
    "INVOICE 88. From: Harbour Paper Ltd. Bill to: Corner Shop. Boxes EUR 90.00. Tax EUR 18.00. Total due: EUR 108.00\n"
)
TRIGGER_SECONDS = 60
INTERRUPTED = 130

_PAUSE = 0.25


async def give_tour(*, as_json: bool) -> int:
    """Returns the exit code: 0 only if all three runs were done."""
    code, task = INTERRUPTED, asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with tempfile.TemporaryDirectory(prefix="wakeful-demo-") as folder, contextlib.suppress(asyncio.CancelledError):
        async with contextlib.aclosing(Stage(Path(folder))) as stage:
            home = stage.furnish()
            await _fetch_model(home)
            store = open_store(home.path, home.settings)
            try:
                tour = _Tour(stage, Opened(home.path, home.settings, home.secrets, store), quiet=as_json)
                done = await tour.play()
                code = 0 if done else REFUSED
                await tour.conclude(done)
                if not as_json and (models := home.unpriced_models()):
                    say(unpriced(models), fg="yellow")
                if done and not as_json and sys.stdin.isatty() and sys.stdout.isatty():
                    await tour.stay()
            finally:
                await store.close()
    return code


async def _fetch_model(home: Home) -> None:
    """Here rather than in the daemon, so that the download's progress shows."""
    if embedded := home.catalog.embedded(home.settings.model[0]):
        from ...agents.models.local.fetch import fetch

        try:
            await in_thread(fetch, embedded, cache_folder(home.secrets))
        except Exception as error:
            cause = " ".join(str(error).split())
            raise StartError(f"the model could not be fetched: {cause}; WAKEFUL_MODEL chooses another") from error


class _Tour:
    def __init__(self, stage: Stage, opened: Opened, *, quiet: bool) -> None:
        self._stage, self._opened, self._quiet = stage, opened, quiet
        self._told: set[str] = set()

    async def play(self) -> bool:
        stage, model = self._stage, self._opened.settings.model[0]
        self._say(f"Wakeful on {model}, in the temporary home {stage.path}", bold=True)
        if model == "local:default":
            self._say("This model is small: it manages narrow jobs with one or two tools, and no more.", dim=True)
        self._say(f"The daemon is up as process {await stage.start()}. Its page: {self._link()}")

        self._act("1. An order arrives by signed webhook", body := json.dumps(ORDER))
        signature = hmac.new(stage.secret.encode(), body.encode(), "sha256").hexdigest()
        headers = {"Content-Type": "application/json", "X-Hub-Signature-256": f"sha256={signature}"}
        (await stage.client.post("/hooks/orders", content=body, headers=headers)).raise_for_status()
        if not await self._next_is_done():
            return False

        self._act("2. An invoice is dropped into a folder", INVOICE.strip())
        (stage.inbox / "invoice-88.txt").write_text(INVOICE)
        if not await self._next_is_done():
            return False

        self._act("3. The daemon is restarted", "All that it knows from here on comes from its database.")
        await stage.stop()
        stage.add_agent("digest")
        self._say(f"It is up again as process {await stage.start()}.")

        self._act("4. A scheduled digest comes due", "It is given nothing but the saved notes.")
        return await self._next_is_done()

    async def conclude(self, done: bool) -> None:
        runs = await self._opened.store.read(history.runs)
        if self._quiet:
            print_json(runs)
        elif done:
            spent = f"{counted(sum(run['tokens'] for run in runs), 'token')}, {money(sum(run['usd'] for run in runs))}"
            say(f"\nAll {len(runs)} runs are done: {spent}.", bold=True, fg="green")
        else:
            say("\nThe demo stops here, as that run was not done.", bold=True, fg="red", err=True)

    async def stay(self) -> None:
        stage = self._stage
        order = json.dumps({"customer": "Pine Hotel", "item": "red kettle", "quantity": 5})
        invoice = shlex.quote(str(stage.inbox / "mine.txt"))
        digest = shlex.join([*WAKEFUL, "run", "digest", "--home", str(stage.path)])
        say(
            f"\nThe daemon stays up until Ctrl-C, which removes its home. In another terminal, send your own:\n\n"
            f"  curl {stage.url}/hooks/orders/by-hand -H 'Authorization: Bearer {stage.secret}' \\\n"
            f"    -H 'Content-Type: application/json' -d '{order}'\n"
            f"  echo 'INVOICE 5. From: Elm Tools. Total due: EUR 42.00' > {invoice}\n"
            f"  {digest}\n\n"
            f"Or open the page: {self._link()}"
        )
        while True:
            await self._tell(await self._next_run())

    async def _next_is_done(self) -> bool:
        try:
            run = await asyncio.wait_for(self._next_run(), TRIGGER_SECONDS)
        except TimeoutError:
            raise StartError(f"no run began within {TRIGGER_SECONDS} seconds") from None
        return (await self._tell(run))["status"] == "done"

    async def _next_run(self) -> Report:
        while True:
            self._stage.check_daemon()
            if new := [run for run in await self._opened.store.read(history.runs) if run["id"] not in self._told]:
                return new[-1]
            await asyncio.sleep(_PAUSE)

    async def _tell(self, run: Report) -> Report:
        """Follow the run, and return how it then stands."""
        self._told.add(run["id"])
        story = None if self._quiet else RunPrinter(self._opened.settings.zone)
        if story:
            story.heading(run)
        follower = Follower(self._opened, run["id"], story)
        await follower.beside_daemon()
        self._stage.check_daemon()
        if story:
            await follower.conclude()
        return await self._opened.store.read(history.run, run["id"])

    def _link(self) -> str:
        return f"{self._stage.url}/login?token={owner_token(self._opened.path, self._opened.secrets)}"

    def _act(self, title: str, detail: str) -> None:
        self._say(f"\n{title}", bold=True, fg="magenta")
        self._say(detail, dim=True)

    def _say(self, text: str, **style: Any) -> None:
        if not self._quiet:
            say(text, **style)
