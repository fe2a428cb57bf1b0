"""Matches regular expressions from models and schemas without stalling the process.

Python's `re` can take exponential time, and holds the GIL meanwhile, so that not even a thread helps. Two engines take
its place. `regex` reads patterns as `re` does, releases the GIL and has a timeout. Pydantic's Rust engine takes linear
time, but has no look-around or back-references.
"""

import contextlib
import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from pydantic_core import SchemaError, SchemaValidator, core_schema

from .deadlines import DeadlineError, seconds_left

if TYPE_CHECKING:
    import regex

# The linear engine holds the GIL, for at worst a step for each state of the pattern and each character of the text.
MAX_LINEAR_STEPS = 20_000_000
# `regex` writes counted repetitions out when it compiles a pattern.
MAX_STATES = 200_000
FIRST_TRY = 0.01
_COUNT = re.compile(r"\{(\d*)(?:,(\d*))?\}")
_FLAG_LETTERS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x", re.ASCII: "a"}


class Pattern:
    """A pattern that is searched for anywhere in a text. A search that takes too long raises `DeadlineError`."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._backtracks_badly = False

    def search(self, text: str) -> bool:
        """Search with the meaning that `re` gives the pattern. The linear engine takes over if that proves slow."""
        if not self._backtracks_badly:
            with contextlib.suppress(DeadlineError):
                return self._backtrack(text, FIRST_TRY)
        self._backtracks_badly = True
        return self.search_linear(text, seconds_left())

    def search_linear(self, text: str, timeout: float) -> bool:
        """Search with the linear engine, unless it cannot take the pattern or would hold the GIL for long."""
        if self._states * len(text) <= MAX_LINEAR_STEPS and not isinstance(self._linear, str):
            return self._linear(text)
        return self._backtrack(text, timeout)

    @property
    def why_not_linear(self) -> str | None:
        return self._linear if isinstance(self._linear, str) else None

    def _backtrack(self, text: str, timeout: float) -> bool:
        if self._backtracking:
            with contextlib.suppress(TimeoutError, MemoryError):
                return self._backtracking.search(text, concurrent=True, timeout=timeout) is not None
        raise DeadlineError

    @cached_property
    def _states(self) -> int:
        return _count_states(self._source, lambda least, most: most or least)

    @cached_property
    def _backtracking(self) -> "regex.Pattern[str] | None":
        import regex

        if _count_states(self._source, lambda least, most: least) <= MAX_STATES:
            with contextlib.suppress(regex.error):
                return regex.compile(self._source, regex.VERSION0, cache_pattern=False)
        return None

    @cached_property
    def _linear(self) -> Callable[[str], bool] | str:
        try:
            schema = core_schema.str_schema(pattern=self._source, regex_engine="rust-regex")
            return SchemaValidator(schema).isinstance_python
        except SchemaError as error:
            return str(error).rpartition("\n")[2].strip()


def search(pattern: str | re.Pattern[str], text: str) -> bool:
    """Do what `re.search` does, within the deadline of the calling work."""
    seconds_left()
    return _cached(pattern).search(text)


@lru_cache(maxsize=256)
def _cached(pattern: str | re.Pattern[str]) -> Pattern:
    if isinstance(pattern, str):
        return Pattern(pattern)
    flags = "".join(letter for flag, letter in _FLAG_LETTERS.items() if pattern.flags & flag)
    return Pattern(f"(?{flags}){pattern.pattern}" if flags else pattern.pattern)


def _count_states(source: str, pick: Callable[[str, str], str]) -> int:
    """Estimate a pattern's size with its repetitions written out. `pick` chooses a count of `{least,most}`."""
    # Repetitions multiply only where they nest, so each open group has a sum of its own.
    sums, last = [0], 1
    for token in re.findall(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|\{\d{0,12}(?:,\d{0,12})?\}|.", source):
        if token == "(":
            sums.append(0)
        elif count := _COUNT.fullmatch(token):
            sums[-1] += last * max(int(pick(count[1], count[2]) or 1) - 1, 0)
        else:
            last = sums.pop() if token == ")" and len(sums) > 1 else 1
            sums[-1] += last
    return sum(sums)
