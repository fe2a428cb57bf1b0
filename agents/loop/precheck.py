"""A trigger's `when`: a command that decides, before any model call, whether there is work."""

import tempfile
from pathlib import Path

from ...state.common.text import shorten
from ...state.queue import prechecks, quarantine
from ...state.queue.entries import PrecheckEntry, WaitEntry
from ...state.types import EndReason, RunStatus, WaitReason
from ..sandbox.process import run_command
from .commands import describe_exit, owner_environment
from .recorder import Recorder
from .stretch import Stretch
from .waits import EndRun, Suspend, Wait

MAX_OUTPUT = 4_000_000
MAX_CURSOR = 4_000_000


async def run(stretch: Stretch, command: str) -> None:
    """Record what the command found, or end the run if it found nothing new."""
    recorder, on_change = stretch.recorder, stretch.options.on_change
    previous, cursor = await stretch.runtime.store.read(prechecks.previous, stretch.run)
    await recorder.commit_before_effect()
    output, cursor = await _run_command(stretch, command, cursor)
    recorder.stage(prechecks.hold_cursor, stretch.run, cursor)
    if output == (previous if on_change else ""):
        if stretch.executor.is_real:
            recorder.stage(prechecks.confirm, stretch.run, None, recorder.now())
        reason = EndReason.UNCHANGED if on_change else EndReason.NO_OUTPUT
        raise EndRun(RunStatus.SKIPPED, reason, "the pre-check found nothing new")
    recorder.record(PrecheckEntry(output=output, previous_output=previous if on_change and previous else None))
    store, has_memory = stretch.runtime.store, (on_change or bool(cursor)) and stretch.executor.is_real
    if has_memory and await store.read(quarantine.precheck_may_repeat, stretch.run, stretch.events[-1]):
        wait = WaitEntry(reason=WaitReason.RESTORED, text=quarantine.DETAIL)
        raise Suspend(Wait(wait, on_commit=lambda tx: quarantine.hold(tx, stretch.run.id)))


def confirm(recorder: Recorder) -> None:
    """Mark what the run's pre-check saw as dealt with, now that the run is done."""
    if precheck := recorder.transcript.precheck:
        recorder.stage(prechecks.confirm, recorder.run, precheck.output, precheck.at)


async def _run_command(stretch: Stretch, command: str, cursor: str) -> tuple[str, str]:
    """Return the command's output and its new cursor."""
    agent, secrets, timeout = stretch.live_agent, stretch.runtime.secrets, stretch.options.when_timeout or 60
    with tempfile.TemporaryDirectory(prefix="wakeful-") as folder:
        file = Path(folder, "cursor")
        # Latin-1 maps every byte to a character, so the command gets back exactly what it wrote.
        file.write_bytes(cursor.encode("latin-1"))
        finished = await run_command(
            command,
            cwd=agent.home,
            stdin=await stretch.event_input.open_json(),
            env=owner_environment(secrets, agent, stretch.run.id) | {"WAKEFUL_CURSOR": str(file)},
            timeout=timeout,
            secrets=secrets,
            keep=2 * MAX_OUTPUT,
        )
        if finished.code != 0:
            raise _failure(shorten(secrets.scrub(describe_exit(finished, timeout)), 4000))
        if len(finished.stdout.encode()) > MAX_OUTPUT:
            raise _failure(f"Its output is over {MAX_OUTPUT:,} bytes.")
        if file.exists() and file.stat().st_size > MAX_CURSOR:
            raise _failure(f"Its cursor is over {MAX_CURSOR:,} bytes.")
        return secrets.scrub(finished.stdout).strip(), file.read_bytes().decode("latin-1") if file.exists() else ""


def _failure(text: str) -> EndRun:
    return EndRun(RunStatus.FAILED, EndReason.WHEN, f"the pre-check failed. {text}")
