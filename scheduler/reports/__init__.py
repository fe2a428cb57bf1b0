"""Every report that the commands, the API and the page show. `types.py` has their shapes.

A report is a query: `await store.try_read(history.runs, agent="digest")`. Lists are newest first, and a run may be
named by any prefix of its id.

| Module | Reports |
|---|---|
| `history` | `runs`, `run`, `file_content`, `events`, `event` |
| `timeline` | `show` (a run with its steps), `prompts` (what the model saw), `progress` (for following a run) |
| `agents` | `agents`, `agent`, `upcoming_fires`, `self_scheduled_runs` |
| `health` | `overview`, `why`, `nodes` |
| `stranded` | `stranded_agents`, `restored` |
| `spending` | `cost`, `daily` |
"""


class UsageError(Exception):
    """The owner's request is malformed. The message is one line for the owner."""


class NotFoundError(UsageError):
    """There is no such run, event or agent."""
