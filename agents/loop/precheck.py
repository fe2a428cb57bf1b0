"""A trigger's `when`: a command that decides, before any model call, whether there is work."""

import tempfile
from pathlib import Path

from ...state.common.text import encode, shorten
from ...state.queue import prechecks
from ..sandbox.process import run_command
from .finish import owner_variables, report
from .stretch import EndRun, Stretch

MAX_OUTPUT = 4_000_000
MAX_CURSOR = 4_000_000


def is_due(stretch: Stretch) -> bool:
    return bool(stretch.options.get("when")) and stretch.transcript.check is None and "canned" not in stretch.options


async def check(stretch: Stretch) -> None:
    options, runtime = stretch.options, stretch.runtime
    previous, cursor = await runtime.store.read(prechecks.last_check, stretch.run)
    timeout = options.get("when_timeout") or 60
    await stretch.commit_before_effect()
    with tempfile.TemporaryDirectory(prefix="wakeful-") as folder:
        file = Path(folder, "cursor")
        # Latin-1 maps every byte to a character, so the command gets back exactly what it wrote.
        file.write_bytes(cursor.encode("latin-1"))
        finished = await run_command(
            options["when"],
            cwd=stretch.agent.home,
            stdin=encode(stretch.event),
            env=owner_variables(stretch) | {"WAKEFUL_CURSOR": str(file)},
            timeout=timeout,
            secrets=runtime.secrets,
            keep=2 * MAX_OUTPUT,
        )
        if finished.code != 0:
            raise _failure(shorten(stretch.scrub(report(finished, timeout)), 4000))
        if len(finished.stdout.encode()) > MAX_OUTPUT:
            raise _failure(f"Its output is over {MAX_OUTPUT:,} bytes.")
        if file.exists() and file.stat().st_size > MAX_CURSOR:
            raise _failure(f"Its cursor is over {MAX_CURSOR:,} bytes.")
        cursor = file.read_bytes().decode("latin-1") if file.exists() else ""
    output, on_change = stretch.scrub(finished.stdout).strip(), options.get("on_change")
    stretch.stage(prechecks.hold_cursor, stretch.run, cursor)
    if output == (previous if on_change else ""):
        _keep(stretch, None, stretch.now())
        raise EndRun("skipped", "unchanged" if on_change else "no output", "the pre-check found nothing new")
    stretch.record("checked", output=output, previous=previous if on_change else None)


def keep(stretch: Stretch) -> None:
    """The run is done, so what its pre-check saw has been dealt with."""
    if (check := stretch.transcript.check) is not None:
        _keep(stretch, check.get("output", ""), check["at"])


def _keep(stretch: Stretch, output: str | None, checked_at: float) -> None:
    if not stretch.options.get("dry_run"):
        stretch.stage(prechecks.keep_check, stretch.run, output, checked_at)


def _failure(text: str) -> EndRun:
    return EndRun("failed", "when", f"the pre-check failed. {text}")
