"""The list of built-in tools. It imports none of them, so that reading an agent's file stays quick."""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    module: str
    """The module under `agents/tools/` whose `make_tools(agent, runtime)` returns the tools."""
    names: tuple[str, ...] = ()
    group: str = ""
    """The name under which an agent's file lists all of them."""
    writes_unannounced: bool = False
    """Whether a call can write a file without `Harness.announce_write`, so that a watch must guess who made it."""
    always_asked: bool = False
    """Whether the module is asked even if the agent lists none of the names, because it decides by itself."""


# The model sees the tools in this order. A new line goes last, or every kept conversation would be summarised.
BUILT_INS = [
    BuiltIn(
        "files.tools", ("read_file", "write_file", "edit_file", "move_file", "list_files", "search_files"), "files"
    ),
    BuiltIn("memory", ("remember", "recall", "forget", "set_state"), "memory"),
    BuiltIn("skills", ("save_skill", "use_skill"), always_asked=True),
    BuiltIn("control", ("sleep", "ask")),
    BuiltIn("python.tools", always_asked=True),
    BuiltIn("shell", ("shell",), writes_unannounced=True),
    BuiltIn("http.tool", ("http",)),
    BuiltIn("schedule", ("schedule",)),
    BuiltIn("subagents", always_asked=True),
]

GROUPS = {built_in.group: built_in.names for built_in in BUILT_INS if built_in.group}
BUILT_IN_NAMES = frozenset({"finish", "skills", *GROUPS}).union(*(built_in.names for built_in in BUILT_INS))
"""The names of the built-in tools and of their groups, which no other tool may take."""
TRACKED_TOOLS = BUILT_IN_NAMES.difference(*(built_in.names for built_in in BUILT_INS if built_in.writes_unannounced))
"""The tools that write no files, or that announce each file first."""
