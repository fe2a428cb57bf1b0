"""The types of whole rows, for `tx.fetch_all(RunRow, "SELECT * FROM runs …")`.

The type checker sees the SQLModel classes of `state/tables/`. Importing SQLModel would add a third to the start of
every command, so at run time each name is a light class whose instances are named tuples. It repeats only the columns
that need converting, and a test keeps the two in step.
"""

from typing import TYPE_CHECKING

from .types import CollectionKind, EndReason, Fate, MessageKind, MessageStatus, RunStatus, WaitReason

if TYPE_CHECKING:
    from .tables.memory import ChunkRow, CollectionRow, RevisionRow, StateValueRow
    from .tables.outbox import AlarmRow, MessageRow
    from .tables.runs import AgentRow, EventRow, NodeRow, RunRow, SpendRow, ThreadRow
    from .tables.triggers import (
        AgentWriteRow,
        CursorRow,
        ReceivedFileRow,
        ScheduledRunRow,
        SeenFileRow,
        ServedTriggerRow,
    )
else:

    def _row_type(name: str, **converted: object) -> type:
        return type(name, (), {"__slots__": (), "__annotations__": converted, "__module__": __name__})

    AgentRow = _row_type("AgentRow", paused=bool, renaming=bool, reported_stranded=bool)
    AgentWriteRow = _row_type("AgentWriteRow")
    AlarmRow = _row_type("AlarmRow", kind=MessageKind)
    ChunkRow = _row_type("ChunkRow")
    CollectionRow = _row_type("CollectionRow", kind=CollectionKind)
    CursorRow = _row_type("CursorRow")
    EventRow = _row_type("EventRow", fate=Fate)
    MessageRow = _row_type("MessageRow", kind=MessageKind, status=MessageStatus)
    NodeRow = _row_type("NodeRow")
    ReceivedFileRow = _row_type("ReceivedFileRow", absent=bool)
    RevisionRow = _row_type("RevisionRow")
    RunRow = _row_type(
        "RunRow",
        status=RunStatus,
        reason=WaitReason | EndReason | None,
        open=bool,
        keeps_slot=bool,
        default_tokens=bool,
    )
    ScheduledRunRow = _row_type("ScheduledRunRow", fired=bool)
    SeenFileRow = _row_type("SeenFileRow")
    ServedTriggerRow = _row_type("ServedTriggerRow", retired=bool)
    SpendRow = _row_type("SpendRow")
    StateValueRow = _row_type("StateValueRow")
    ThreadRow = _row_type("ThreadRow")

__all__ = [
    "AgentRow",
    "AgentWriteRow",
    "AlarmRow",
    "ChunkRow",
    "CollectionRow",
    "CursorRow",
    "EventRow",
    "MessageRow",
    "NodeRow",
    "ReceivedFileRow",
    "RevisionRow",
    "RunRow",
    "ScheduledRunRow",
    "SeenFileRow",
    "ServedTriggerRow",
    "SpendRow",
    "StateValueRow",
    "ThreadRow",
]
