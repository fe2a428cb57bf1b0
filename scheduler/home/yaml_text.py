"""Parses YAML and records the line of each value. Unlike in YAML 1.1, `no`, `08:30` and `2027-03-01` stay text."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ...state.common.config_types import Place
from .problems import ConfigurationError, error_at
from .text_files import replace_no_break_spaces

MAX_DEPTH = 40
MAX_VALUES = 50_000

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?([0-9]*\.[0-9]+|[0-9]+\.|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?")
_UNQUOTED_ENTRY = re.compile(r"[ -]*([\w-]+): +([^\[{\"' ].*)")


@dataclass
class YamlDocument:
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def line_of(self, place: Place) -> int:
        """The line of the value at `place`, or of its nearest ancestor if the document has no such value."""
        nearest: Place = ()
        for part in place:
            if (*nearest, part) in self.lines:
                nearest = (*nearest, part)
            elif part != 0:  # A list of one item may be written as just that item, so index 0 can be absent.
                break
        return self.lines.get(nearest, 1)


def parse_yaml(text: str, file: str, first_line: int = 1) -> YamlDocument:
    """Parse YAML that begins on `first_line` of `file`, or raise `ConfigurationError`."""
    return _Reader(replace_no_break_spaces(text), file, first_line).read()


class _Reader:
    """Builds the document from the parser's events, so that it can stop at a limit before memory runs out."""

    def __init__(self, text: str, file: str, first_line: int) -> None:
        self._text, self._file, self._first_line = text, file, first_line
        self._document = YamlDocument()
        self._anchors: dict[str, tuple[object, int]] = {}
        """Each anchor's value, and how many values that holds."""
        self._value_count = 0

    def read(self) -> YamlDocument:
        try:
            self._events = yaml.parse(self._text, _Parser)
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            if next(starts, None):
                self._document.data = self._value(next(self._events), ())
            if second := next(starts, None):
                raise self._error(second, "a second YAML document begins here; only one is read")
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            row = self._text.count("\n", 0, self._text.find(chr(error.character)))
            raise error_at(self._file, self._first_line + row, "a control character is not allowed here") from None
        return self._document

    def _value(self, event: Any, place: Place) -> Any:
        self._document.lines.setdefault(place, self._line(event))
        count_before = self._value_count
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._needs_quotes_error(event)
            value, size = self._anchors[event.anchor]
            self._enforce_limits(event, size, place)
            return value
        self._enforce_limits(event, 1, place)
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise self._needs_quotes_error(event)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _unquoted_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*place, len(value))))
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - count_before
        return value

    def _mapping(self, place: Place) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._needs_quotes_error(key)
            key_place = (*place, key.value)
            if key.value in mapping:
                raise self._error(
                    key, f"{key.value!r} is given twice; the first is on line {self._document.lines[key_place]}"
                )
            self._document.lines[key_place] = self._line(key)
            mapping[key.value] = self._value(next(self._events), key_place)
        # `<<` is YAML's merge key: its mapping gives defaults for the other keys.
        return mapping.pop("<<") | mapping if isinstance(mapping.get("<<"), dict) else mapping

    def _enforce_limits(self, event: yaml.Event, size: int, place: Place) -> None:
        self._value_count += size
        if self._value_count > MAX_VALUES:
            raise self._error(event, f"there are more than {MAX_VALUES:,} values, with aliases written out")
        if len(place) > MAX_DEPTH:
            raise self._error(event, f"values are nested more than {MAX_DEPTH} deep")

    def _line(self, event: Any) -> int:
        return self._first_line + event.start_mark.line

    def _error(self, event: yaml.Event, cause: str) -> ConfigurationError:
        return error_at(self._file, self._line(event), cause)

    def _needs_quotes_error(self, event: Any) -> ConfigurationError:
        """The error for text that YAML took for an alias, a tag or a complex key."""
        return self._error(event, self._quoting_advice(event.start_mark.line))

    def _row_text(self, row: int) -> str:
        """One line of the YAML text. Rows count from 0 within that text, whereas lines count from 1 in the file."""
        return "".join(self._text.split("\n")[row : row + 1])

    def _quoting_advice(self, row: int) -> str:
        advice = "YAML gives signs such as *, @, ! and `: ` a meaning of their own; put the value in quotes"
        row_text = self._row_text(row).partition(" #")[0].rstrip()
        if len(row_text) > 100 or not (entry := _UNQUOTED_ENTRY.fullmatch(row_text)):
            return advice
        key, value = entry.groups()
        quote = "'" if '"' in value else '"'
        return f"{advice}: {key}: {quote}{value}{quote}"

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigurationError:
        problem, context = error.problem or "", error.context or ""
        unclosed = any(part in context for part in ("flow", "quoted", "simple key"))
        mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
        row = mark.line if mark else 0
        row_text = self._row_text(row)
        if re.match(r" *(- *)?\t", row_text):
            cause = "YAML does not allow a tab for indentation; use spaces"
        elif "simple key" in context:
            cause = "expected `key: value`, with a space after the colon"
        elif "escape" in problem:
            cause = "a backslash is special between double quotes; use single quotes"
        elif "mapping values" in problem and row_text.count(": ") < 2:
            cause = "this key is indented wrongly, or the line before it lacks `: `"
        elif re.search("alias|anchor|tag|block scalar|any token|mapping values", f"{context} {problem}"):
            cause = self._quoting_advice(row)
        else:
            cause = f"invalid YAML: {problem} {context}; check the indentation, brackets and quotes"
        return error_at(self._file, self._first_line + row, cause)


def _unquoted_scalar(text: str) -> str | int | float | bool | None:
    if (word := text.lower()) in _KEYWORDS:
        return _KEYWORDS[word]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
