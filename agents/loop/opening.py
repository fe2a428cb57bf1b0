"""Gathering what a run's prompt opens with, under size caps. `prompt/style.py` puts it into words."""

import contextlib

from ...state.common.blocking import in_thread
from ...state.common.text import shorten
from ...state.queue import journal, threads
from ...state.queue.entries import AttachmentRef, PromptEntry, Span
from ...state.queue.threads import LastRun
from ...state.tools import result_files
from ...state.types import EndReason, RunStatus
from ..definition import Agent
from ..documents.encodings import as_text
from ..prompt import snapshot
from ..prompt.briefing import briefing
from ..prompt.conversation import BYTES_PER_TOKEN
from ..prompt.event_files import EventFiles, FileText
from ..prompt.server_notes import server_notes
from ..prompt.snapshot import Snapshot
from ..prompt.style import Opening
from ..prompt.voices import new_tag
from ..tools.base import ToolError
from ..tools.files.access import Workspace, open_file
from ..tools.finish import can_have_files, finish_tool
from . import reflection
from .stretch import Stretch
from .waits import EndRun

# These are in characters. A small context window lowers them.
MAX_EVENTS = 40_000
MAX_MEMORY = 16_000
MAX_GUIDE = 16_000
MAX_PROMPT_AGE = 60.0
MIN_EVENTS = 2000
TEXT_SHARE_OF_BUDGET = 0.6
PDF_SHARE_OF_BUDGET = 1 / 3
"""Each step pays for an attached PDF again, so one that would reserve more than this goes as text alone."""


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
    files, attachments = await _read_files(stretch, min(MAX_EVENTS, window))
    size = min(MAX_EVENTS, window, _affordable_size(stretch, files) if files else MAX_EVENTS)
    events, words = await renderer.render(size, stretch.style, stretch.voices, files)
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


async def _read_files(stretch: Stretch, max_size: int) -> tuple[dict[str, FileText], list[AttachmentRef]]:
    """Return the text of the events' files and the prompt's attachments, and store the pictures among those."""
    if all(event.content_size is None for event in stretch.events):
        return {}, []
    limits, recorder = stretch.limits(), stretch.recorder
    models = [stretch.limits(model).model for model in stretch.models]
    for_pdfs = int(limits.input_bought_by(recorder.budget_left) * PDF_SHARE_OF_BUDGET)
    files = EventFiles(stretch.run.number, stretch.scrub, models, limits.window, for_pdfs)
    with stretch.timer.paused():
        texts = await files.read(stretch.event_renderer.batch, max_size)
    for ref, attachment in zip(files.refs, files.attached, strict=True):
        if ref.file:
            recorder.stage(result_files.save, ref.run, ref.event, ref.file, attachment.content)
    return texts, files.refs


def _affordable_size(stretch: Stretch, files: dict[str, FileText]) -> int:
    """Return how many characters of these files the budget can reserve. The model can page through the rest."""
    limits, text = stretch.limits(), "".join(file.text for file in files.values())
    tokens = limits.input_bought_by(stretch.recorder.budget_left) * TEXT_SHARE_OF_BUDGET
    # Without the provider's count, each byte is reserved as a token.
    size = tokens * (BYTES_PER_TOKEN if limits.model.counts_tokens else 1)
    return max(int(size * (len(text) + 1) / (len(text.encode()) + 1)), MIN_EVENTS)


def _briefing(stretch: Stretch) -> str:
    run, allowance = stretch.run, stretch.allowance
    steps = allowance.budget.steps - (stretch.recorder.steps - allowance.steps_used)
    own_thread = run.thread == stretch.events[0].id
    place = briefing(run, stretch.pinned, stretch.live_agent.config, steps=steps, own_thread=own_thread)
    return f"{place}\n{stretch.voices.explanation()}"


async def _take_snapshot(stretch: Stretch) -> Snapshot:
    agent, runtime, style = stretch.live_agent, stretch.runtime, stretch.style
    guide = await in_thread(_read_guide, agent) if (agent.workspace / "AGENTS.md").exists() else ""
    guide = shorten(stretch.scrub(guide).strip(), min(MAX_GUIDE, stretch.limits().window // 2))
    try:
        with stretch.timer.paused():
            offers = await runtime.toolbox(agent).offers()
        finish = finish_tool(stretch.pinned.output, flat=style.flat_finish, files=can_have_files(stretch.pinned.tools))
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
    # It is opened as the file tools open files, since the agent may have linked it to something that it must not see.
    with contextlib.suppress(OSError, ToolError), open_file(Workspace(agent.confinement).to_read("AGENTS.md")) as file:
        if text := as_text(file):
            return text.read(1_000_000)
    return ""
