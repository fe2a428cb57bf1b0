"""The agent that every contender runs: its instructions and its tools."""

from collections.abc import Awaitable, Callable

INSTRUCTIONS = "Look up what the request needs, then answer in one line."
RECORD = ("A line of the record, as a search might return it. " * 16)[:800]
Tool = Callable[..., Awaitable[str]]


async def lookup(key: str) -> str:
    """Fetch the record with this key."""
    return RECORD


def _unused(number: int) -> Tool:
    async def search(query: str, limit: int = 10, exact: bool = False) -> str:
        """Search one of the archives, and return the best matches."""
        return RECORD

    search.__name__ = search.__qualname__ = f"search_{number}"
    return search


TOOLS: list[Tool] = [lookup, *map(_unused, range(1, 10))]
