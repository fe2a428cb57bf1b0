"""Gathering what a run's prompt opens with, under size caps. `prompt/style.py` puts it into words."""

import contextlib

from ...state.common.text import shorten
from ...state.queue import journal, threads
from ...state.queue.entries import PromptEntry, Span
from ...state.queue.threads import LastRun
from ...state.types import EndReason, RunStatus
from ..definition import Agent
from ..prompt import snapshot
from ..prompt.briefing import briefing
from ..prompt.server_notes import server_notes
from ..prompt.snapshot import Snapshot
from ..prompt.style import Opening
from ..prompt.voices import new_tag
from ..tools.base import ToolError
from ..tools.files.access import Workspace, open_file
from ..tools.files.text import as_text
from ..tools.finish import finish_tool
from . import reflection
from .stretch import Stretch
from .waits import EndRun

# These are in characters. A small context window lowers them.
MAX_EVENTS = 40_000
MAX_MEMORY = 16_000
MAX_GUIDE = 16_000
MAX_PROMPT_AGE = 60.0


async def first_prompt(stretch: Stretch) -> None:
    """Pin the agent's definition and begin the run's first prompt, after the thread's conversation if that is kept."""
    run, store = stretch.run, stretch.runtime.store
    last = await store.read(threads.last_run, run.agent, run.thread)
    if last and stretch.pinned.reflect and not stretch.transcript.reflected and stretch.executor.is_real:
        await reflection.reflect(stretch, last)
    stretch.pin(await _take_snapshot(stretch))
    await _follow_last_run(stretch, last)


async def renew_prompt(stretch: Stretch, *, request_changed: bool) -> None:
    """Begin a new prompt for a run that had to wait before its first step, if the old one is out of date."""
    transcript, old = stretch.transcript, stretch.unpin()
    assert old and transcript.prompt
    stretch.pin(await _take_snapshot(stretch))
    is_recent = abs(stretch.recorder.now() - transcript.prompt.at) < MAX_PROMPT_AGE
    if is_recent and not request_changed and stretch.snapshot.digest == old.digest:
        return
    if transcript.summarised or (transcript.checkpoint.summary and not transcript.prompt.after):
        await begin_prompt(stretch, None)  # The run has paid for a summary of the kept conversation.
    else:
        transcript.checkpoint.summary = None
        last = await stretch.runtime.store.read(threads.last_run, stretch.run.agent, stretch.run.thread)
        await _follow_last_run(stretch, last)


async def _follow_last_run(stretch: Stretch, last: LastRun | None) -> None:
    store = stretch.runtime.store
    keeps_history = stretch.pinned.history == "keep"
    earlier = await store.read(journal.read_conversation, last.conversation_end) if keeps_history and last else []
    if not (last and earlier):
        await begin_prompt(stretch, last)
        return
    last_prompt = next(entry for entry in earlier[-1] if isinstance(entry, PromptEntry))
    before, now = (await snapshot.load(store, last_prompt.snapshot)).prefix, stretch.snapshot.prefix
    stretch.transcript.continue_from(earlier)
    changed = (before.system, before.tools) != (now.system, now.tools)
    # If the provider would not answer the last run, the conversation itself may be why.
    await begin_prompt(stretch, last, after=last.conversation_end, summarise_first=changed or last.went_unanswered)


async def begin_prompt(
    stretch: Stretch,
    last: LastRun | None,
    *,
    after: Span | None = None,
    summarise_first: bool = False,
    latest_turns: str = "",
) -> None:
    """Record a prompt: the first, one that comes `after` a kept conversation, or one that follows a summary."""
    runtime, run, recorder = stretch.runtime, stretch.run, stretch.recorder
    checkpoint, window, renderer = stretch.transcript.checkpoint, stretch.limits().window, stretch.event_renderer
    # A kept conversation has been briefed, and keeps its tag.
    needs_briefing = stretch.style.takes_notices and not (after and checkpoint.voice_tag)
    if needs_briefing:
        checkpoint.voice_tag = checkpoint.voice_tag or new_tag()
    events, attachments, words = await renderer.render(min(MAX_EVENTS, window), stretch.style, stretch.voices)
    precheck = renderer.render_precheck(min(MAX_EVENTS, window // 2))
    request, latest = stretch.options.prompt or "", stretch.events[-1]
    query = f"{request} {words} {precheck}"
    memory = await runtime.memory.recollect(stretch.live_agent, run, query, min(MAX_MEMORY, window // 2))
    opening = Opening(
        now=recorder.now(),
        zone=runtime.zone,
        briefing=_briefing(stretch) if needs_briefing else "",
        memory=memory,
        last_run=last,
        event_kind=latest.kind,
        events=events,
        precheck=precheck,
        # The request of a run that the agent scheduled is the agent's own text.
        request=request if latest.kind == "schedule" else stretch.voices.owner(request),
        summary="" if after else checkpoint.summary or "",
        owner_replies="\n".join(
            f"To {asked}: {stretch.voices.owner(words)}" for asked, words in checkpoint.owner_replies
        ),
        latest_turns=latest_turns,
        needs_plan=bool(stretch.pinned.plan) and not checkpoint.planned,
    )
    keeps_history = stretch.pinned.history == "keep"
    if keeps_history or run.length or stretch.transcript.prompt:
        conversation = last.conversation if after and last else run.number
        recorder.stage(journal.mark_prompt, run, recorder.position, conversation if keeps_history else None)
    recorder.record(
        PromptEntry(
            snapshot=stretch.snapshot.digest,
            text=stretch.scrub(stretch.style.opening(opening)),
            attachments=attachments,
            after=after,
            summarise_first=summarise_first,
            checkpoint=checkpoint,
        )
    )


def _briefing(stretch: Stretch) -> str:
    run, allowance = stretch.run, stretch.allowance
    steps = allowance.budget.steps - (stretch.recorder.steps - allowance.steps_used)
    own_thread = run.thread == stretch.events[0].id
    place = briefing(run, stretch.pinned, stretch.live_agent.config, steps=steps, own_thread=own_thread)
    return f"{place}\n{stretch.voices.explanation()}"


async def _take_snapshot(stretch: Stretch) -> Snapshot:
    agent, runtime, style = stretch.live_agent, stretch.runtime, stretch.style
    guide = shorten(stretch.scrub(_read_guide(agent)).strip(), min(MAX_GUIDE, stretch.limits().window // 2))
    try:
        with stretch.timer.paused():
            offers = await runtime.toolbox(agent).offers()
        finish = finish_tool(stretch.pinned.output, flat=style.flat_finish)
        tools = await runtime.toolbox(agent).declarations(finish, offers)
    except ToolError as error:
        raise EndRun(RunStatus.FAILED, EndReason.TOOLS, str(error)) from None
    for offer in offers:
        if offer.failure:
            stretch.recorder.warn(f"mcp:{offer.server}", offer.failure)
    parts = [
        agent.instructions.strip(),
        guide and f"From AGENTS.md in your workspace:\n{guide}",
        await runtime.memory.skill_listing(agent),
        server_notes(offers, stretch.limits().window),
        style.harness_note,
    ]
    hosted = stretch.model_info.hosted_within(stretch.pinned.hosted_tools, stretch.recorder.budget_left)
    return snapshot.compose(stretch.pinned, stretch.scrub("\n\n".join(filter(None, parts))), tools, hosted.uses)


def _read_guide(agent: Agent) -> str:
    if not (agent.workspace / "AGENTS.md").exists():
        return ""
    # It is opened as the file tools open files, since the agent may have linked it to something that it must not see.
    with contextlib.suppress(OSError, ToolError), open_file(Workspace(agent.confinement).to_read("AGENTS.md")) as file:
        if text := as_text(file):
            return text.read(1_000_000)
    return ""
