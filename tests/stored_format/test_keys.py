"""The keys, defaults and enum values that databases hold. A line here may be added, but never changed or removed."""

import json
import pkgutil
from importlib import import_module

import pytest

import wakeful.state
from wakeful.agents.config import AgentConfig, Budget
from wakeful.agents.pinned import Pace, PinnedConfig
from wakeful.agents.prompt.snapshot import SnapshotBody
from wakeful.agents.tools.mcp.listing import ListedTool, Listing
from wakeful.state import types
from wakeful.state.queue.entries import ENTRY_TYPES, AttachmentRef, Checkpoint, ResultEntry, RunBudget
from wakeful.state.queue.ledger import Reservation
from wakeful.state.queue.options import RunOptions
from wakeful.state.queue.quarantine import HeldState
from wakeful.state.queue.run_files import RunFile
from wakeful.state.queue.threads import LastRun
from wakeful.state.stored import Stored
from wakeful.state.triggers.served import Traits

MODEL_CALL = "model text usage ms tokens nanos"
FEEDBACK = "call text whole error mark"
ENTRIES = {
    "allowed": "steps seconds budget default_tokens models",
    "answer": "call by verdict reason text output event",
    "checked": "output previous",
    "cut": "tokens nanos",
    "end": "status reason detail",
    "fault": f"{MODEL_CALL} fault window",
    "intent": "call tool effect",
    "lesson": MODEL_CALL,
    "notice": f"{FEEDBACK} planned topic",
    "probe": MODEL_CALL,
    "prompt": "setup text attachments after stale carried",
    "reply": f"{MODEL_CALL} calls stop native problem withheld",
    "result": f"{FEEDBACK} files unknown key canned ms",
    "resumed": "afresh",
    "summary": MODEL_CALL,
    "then": "call code text",
    "verdict": "call passed text",
    "wait": "reason text until call tool arguments limit",
    "warning": "cause text",
}
KEYS = {ENTRY_TYPES[kind]: keys for kind, keys in ENTRIES.items()} | {
    ListedTool: "name description parameters task",
    Listing: "instructions tools",
    HeldState: "reason detail ready_at",
    AttachmentRef: "run event name media_type pages file",
    Checkpoint: "checked_at allowance planned doubted unsettled marks steps_since_rest window overflows correction "
    "summary warned canned faults failing_since tag replies reader",
    Traits: "kind source when prompt filter predecessors earlier_sources",
    LastRun: "id at status reason detail result correction span",
    PinnedConfig: "model model_settings history tools hosted_tools approve approval_timeout stretch plan reflect "
    "verify verify_timeout output then then_timeout",
    Pace: "steps rest",
    Reservation: "runs day node scopes amount",
    RunBudget: "steps tokens usd time daily_usd daily_tokens",
    RunOptions: "prompt when when_timeout on_change notify replaces_done dry_run canned call lineage daily critic",
    RunFile: "call position name path size sha256",
    SnapshotBody: "config system tools hosted_uses",
}
# Every other key that is left out means an empty value.
DEFAULTS = {
    PinnedConfig: {
        "history": "fresh",
        "tools": ["files", "memory"],
        "approval_timeout": 259_200,
        "verify_timeout": 300,
        "then_timeout": 300,
    },
    RunBudget: {"steps": 20, "tokens": 500_000, "usd": 1, "time": 600, "daily_usd": 10, "daily_tokens": 10_000_000},
}
VALUES = {
    types.RunStatus: "queued,running,waiting,done,skipped,stopped,failed,cancelled",
    types.WaitReason: "approval,question,sleep,rest,budget,provider,subagent,restored",
    types.EndReason: "quiet,no output,unchanged,steps,tokens,usd,time,repetition,declared,account,provider,context,"
    "when,verify,then,tools,interrupted,error,cancelled,replaced",
    types.Decision: "approved,denied,answered,expired",
    types.NoticeTopic: "wake,limit,last step",
    types.Fate: "accepted,filtered,skipped,missed",
    types.StopReason: "complete,cut,refused,empty,paused,malformed,interrupted",
    types.FaultKind: "passing,account,overflow,rejected",
    types.MessageKind: "done,quiet,skipped,stopped,failed,cancelled,waiting,problem,recovered",
    types.MessageStatus: "held,pending,sending,sent,dropped,given up",
    types.Mark: "backup,restored,moved",
    types.Topic: "ready,taken,followed,outbox,wake,passages,outage,clock,missed",
}


def stored_fields(stored_type):
    return {field.validation_alias: field for field in stored_type.model_fields.values() if not field.exclude}


def leaves(base):
    return {leaf for child in base.__subclasses__() for leaf in leaves(child)} or {base}


def test_every_stored_class_is_listed():
    for module in pkgutil.walk_packages(wakeful.state.__path__, "wakeful.state."):
        if "migrations" not in module.name:
            import_module(module.name)
    assert leaves(Stored) == set(KEYS)


@pytest.mark.parametrize("stored_type", KEYS)
def test_keys_and_defaults_are_unchanged(stored_type):
    fields = stored_fields(stored_type)
    assert set(fields) == set(KEYS[stored_type].split())
    defaults = {
        key: field.get_default(call_default_factory=True) for key, field in fields.items() if not field.is_required()
    }
    filled = {key: value for key, value in defaults.items() if value and not isinstance(value, Stored)}
    assert filled == DEFAULTS.get(stored_type, {})


@pytest.mark.parametrize("enum", VALUES)
def test_stored_values_are_unchanged(enum):
    assert set(enum) == set(VALUES[enum].split(","))


def test_only_stored_keys_are_written_and_read():
    entry = ResultEntry(position=4, call="3.0", full_text="all of it", outcome_unknown=True, ms=0)
    assert json.loads(entry.to_json()) == {"call": "3.0", "whole": "all of it", "unknown": True, "ms": 0}
    assert ResultEntry.from_json('{"call": "3.0", "whole": "stored", "outcome_unknown": true}').model_dump(
        include={"full_text", "outcome_unknown"}, by_alias=False
    ) == {"full_text": "stored", "outcome_unknown": False}


def test_a_run_keeps_a_default_that_differs_from_the_formats():
    class LaterConfig(AgentConfig):
        verify_timeout: float = 900

    assert PinnedConfig.from_json(PinnedConfig.of(LaterConfig()).to_json()).verify_timeout == 900


def test_a_run_is_given_every_key_of_a_budget():
    assert set(Budget.model_fields) == set(stored_fields(RunBudget))
