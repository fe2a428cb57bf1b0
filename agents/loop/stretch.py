"""One claimed run while it is awake: the parts that the loop's moves work with."""

from ...state.common.secrets import Secrets
from ...state.db.transaction import Tx
from ...state.queue import journal, runs
from ...state.queue.batch import Batch, StoredEvent, events_of
from ...state.queue.entries import AllowanceEntry, JournalEntry, PromptEntry
from ...state.queue.options import RunOptions
from ...state.rows import RunRow
from ..definition import Agent
from ..models.info import ModelInfo
from ..pinned import PinnedConfig
from ..prompt import snapshot
from ..prompt.events import EventRenderer
from ..prompt.snapshot import Snapshot
from ..prompt.style import Style, style_for
from ..prompt.token_limits import TokenLimits
from ..prompt.voices import Voices
from ..runtime import Runtime
from .approvals import Approvals
from .event_input import EventInput
from .executors import executor_for
from .recorder import Recorder
from .results import Results
from .timer import Timer


class Stretch:
    def __init__(self, runtime: Runtime, run: RunRow, agent: Agent) -> None:
        self.runtime = runtime
        self.run = run
        """The row as it was when the run was claimed."""
        self.options = RunOptions.from_json(run.options)
        self.executor = executor_for(self.options)
        self.timer = Timer(run.seconds)
        self.recorder = Recorder(runtime.store, run, self.timer, runtime.observe, notifies=self.executor.is_real)
        self.transcript = self.recorder.transcript
        self.own_secrets = Secrets({})
        """What this stretch's tools asked for by a computed name, which the home's files do not reveal."""
        self.events: list[StoredEvent] = []
        self.live_agent = agent
        """The agent as its file is now, which decides what the run may call and reach."""
        self._snapshot: Snapshot | None = None
        self._renamed_at_start = runtime.renamed

    @property
    def is_being_renamed(self) -> bool:
        """Whether the stretch must end before its next move, because its agent or an ancestor's has a new name."""
        runtime = self.runtime
        if self.run.agent in runtime.renaming and self.run.agent not in runtime.agents:
            return True
        is_news = runtime.renamed is not self._renamed_at_start
        return is_news and any(ancestor.agent in runtime.renamed for ancestor in self.options.ancestors)

    @property
    def pinned(self) -> PinnedConfig:
        """The keys that the run began with. Until it has a prompt, they are those that it is about to begin with."""
        return self._snapshot.config if self._snapshot else self.live_agent.config_to_pin

    @property
    def snapshot(self) -> Snapshot:
        assert self._snapshot
        return self._snapshot

    @property
    def allowance(self) -> AllowanceEntry:
        assert self.transcript.checkpoint.allowance
        return self.transcript.checkpoint.allowance

    @property
    def models(self) -> list[str]:
        return self.allowance.models or self.pinned.model

    @property
    def model_info(self) -> ModelInfo:
        return self.runtime.models.catalog.info(self.models[0])

    @property
    def style(self) -> Style:
        return style_for(self.model_info)

    @property
    def voices(self) -> Voices:
        return self.recorder.voices

    @property
    def event_input(self) -> EventInput:
        return EventInput(Batch(self.runtime.store, self.events), self.transcript.precheck, self.live_agent.home)

    @property
    def event_renderer(self) -> EventRenderer:
        return EventRenderer(
            Batch(self.runtime.store, self.events),
            self.scrub,
            self.run.number,
            self.transcript.precheck,
            self.options.on_change,
            self.pinned.tools,
        )

    def approvals(self) -> Approvals:
        """Return the approval rules, after taking up any edit of the agent's file."""
        return Approvals(self.recorder, self.pinned, self.refresh_agent().config)

    @property
    def results(self) -> Results:
        return Results(self.recorder, self.scrub, self.limits().page_size, self.pinned.tools)

    def scrub(self, text: str) -> str:
        text = self.runtime.secrets.scrub(text)
        return self.own_secrets.scrub(text) if self.own_secrets.occur_in(text) else text

    def limits(self, model: str | None = None) -> TokenLimits:
        """Return the run's limits on one of its models, by default the first."""
        return TokenLimits(
            self.runtime.models.catalog.info(model or self.models[0]),
            self.allowance.budget,
            self.runtime.budget,
            self.pinned.model_settings.get("max_tokens"),
            self.transcript.checkpoint.window,
        )

    def max_input(self) -> int:
        """Return an upper bound on the next step's input tokens, leaving out attachments that are new."""
        return self.transcript.conversation.max_tokens(self.models[0], self.snapshot.prefix_tokens)[0]

    def estimate_input(self) -> int:
        return self.transcript.conversation.estimate_tokens(self.snapshot.prefix_tokens)

    def refresh_agent(self) -> Agent:
        """Take up an edit of the agent's file that was made during this stretch."""
        self.live_agent = self.runtime.agents.get(self.run.agent, self.live_agent)
        return self.live_agent

    def follow_trigger(self) -> None:
        """Give a run that has made no step the `prompt` and `when` that its trigger has now."""
        options = self.runtime.trigger_options(self.run.agent, self.run.trigger)
        # A run by hand may bear a trigger's name, but has options of its own.
        if (
            options
            and self.events[-1].kind != "manual"
            and self.executor.is_real
            and options.to_json() != self.options.to_json()
        ):
            self.options = options
            self.recorder.stage(runs.set_options, self.run, options)

    def unpin(self) -> Snapshot | None:
        """Go back to the agent's file as it is now, and return the snapshot that the run had."""
        old, self._snapshot = self._snapshot, None
        return old

    def pin(self, new: Snapshot) -> None:
        self._snapshot = new
        self.recorder.stage(journal.save_snapshot, new.digest, new.body)

    async def restore(self) -> None:
        earlier, entries, self.events = await self.runtime.store.read(_read_run, self.run)
        if earlier:
            self.transcript.continue_from(earlier)
        for entry in entries:
            self.transcript.apply(entry)
        if self.run.steps:
            self.transcript.note_absence(self.recorder.now())
        if self.transcript.prompt:
            self._snapshot = await snapshot.load(self.runtime.store, self.transcript.prompt.snapshot)


def _read_run(tx: Tx, run: RunRow) -> tuple[list[list[JournalEntry]], list[JournalEntry], list[StoredEvent]]:
    """Return the kept conversation, the journal from the present prompt on, and the run's events."""
    entries = journal.read(tx, run.number, run.prompt_at) if run.length else []
    earlier = []
    if entries and isinstance(prompt := entries[0], PromptEntry):
        earlier = journal.read_conversation(tx, prompt.after)
        if (position := prompt.checkpoint.precheck_position) is not None:
            entries = journal.read(tx, run.number, position, position + 1) + entries
    return earlier, entries, events_of(tx, run.id)
