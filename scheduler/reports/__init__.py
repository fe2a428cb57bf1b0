"""Every report, as plain JSON-able data, for the commands, the API and the page.

A report is a query: `await store.try_read(history.runs, agent="digest")`. Times are ISO text in UTC, lists are
newest first, and a run may be named by any start of its id.

| Module | Reports |
|---|---|
| `history` | `runs`, `run`, `events`, `event` |
| `timeline` | `show` (a run with its steps), `prompts` (what the model saw), `progress` (for following) |
| `agents` | `agents`, `agent`, `coming`, `wakes` |
| `standing` | `overview`, `why`, `nodes` |
| `spending` | `cost`, `daily` |
"""


class UsageError(Exception):
    """A request that makes no sense as it is put. The message is one line for the owner."""


class NotFoundError(UsageError):
    """There is no such run, event or agent."""
