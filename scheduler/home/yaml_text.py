"""YAML as people mean it: `no`, `08:30` and `2027-03-01` stay text, and each value knows its line."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ...state.common.config_types import Place
from .problems import ConfigurationError, refusal
from .reading import plain_layout

DEEPEST = 40
MAX_VALUES = 50_000

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?([0-9]*\.[0-9]+|[0-9]+\.|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?")
_ENTRY = re.compile(r"[ -]*([\w-]+): +([^\[{\"' ].*)")


@dataclass
class YamlDocument:
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def line_of(self, place: Place) -> int:
        """Of the value, or of the nearest thing around it that was written."""
        known: Place = ()
        for part in place:
            if (*known, part) in self.lines:
                known = (*known, part)
            elif part != 0:  # A single value stands for the first of a list.
                break
        return self.lines.get(known, 1)


def parse_yaml(text: str, file: str, first_line: int = 1) -> YamlDocument:
    """Raises `ConfigurationError`."""
    return _Reader(plain_layout(text), file, first_line).read()


class _Reader:
    """Builds from the parser's events, so that a limit is met before the memory is spent."""

    def __init__(self, text: str, file: str, first_line: int) -> None:
        self._text, self._file, self._first_line = text, file, first_line
        self._document = YamlDocument()
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def read(self) -> YamlDocument:
        try:
            self._events = yaml.parse(self._text, _Parser)
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            if next(starts, None):
                self._document.data = self._value(next(self._events), ())
            if second := next(starts, None):
                raise self._fault(second, "a second YAML document begins here; only one is read")
        except yaml.MarkedYAMLError as error:
            raise self._explain(error) from None
        except yaml.reader.ReaderError as error:
            row = self._text.count("\n", 0, self._text.find(chr(error.character)))
            raise refusal(self._file, self._first_line + row, "a control character is not allowed here") from None
        return self._document

    def _value(self, event: Any, place: Place) -> Any:
        self._document.lines.setdefault(place, self._line(event))
        before = self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._misread(event)
            value, size = self._anchors[event.anchor]
            self._count(event, size, place)
            return value
        self._count(event, 1, place)
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise self._misread(event)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _plain(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*place, len(value))))
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._misread(key)
            inner = (*place, key.value)
            if key.value in own:
                raise self._fault(
                    key, f"{key.value!r} is given twice; the first is on line {self._document.lines[inner]}"
                )
            self._document.lines[inner] = self._line(key)
            own[key.value] = self._value(next(self._events), inner)
        return own.pop("<<") | own if isinstance(own.get("<<"), dict) else own

    def _count(self, event: Any, size: int, place: Place) -> None:
        self._values += size
        if self._values > MAX_VALUES:
            raise self._fault(event, f"there are more than {MAX_VALUES:,} values, with aliases written out")
        if len(place) > DEEPEST:
            raise self._fault(event, f"values are nested more than {DEEPEST} deep")

    def _line(self, event: Any) -> int:
        return self._first_line + event.start_mark.line

    def _fault(self, event: Any, cause: str) -> ConfigurationError:
        return refusal(self._file, self._line(event), cause)

    def _misread(self, event: Any) -> ConfigurationError:
        return self._fault(event, self._quote_it(event.start_mark.line))

    def _row(self, row: int) -> str:
        return "".join(self._text.split("\n")[row : row + 1])

    def _quote_it(self, row: int) -> str:
        advice = "YAML gives signs such as *, @, ! and `: ` a meaning of their own; put the value in quotes"
        written = self._row(row).partition(" #")[0].rstrip()
        if len(written) > 100 or not (entry := _ENTRY.fullmatch(written)):
            return advice
        key, value = entry.groups()
        mark = "'" if '"' in value else '"'
        return f"{advice}: {key}: {mark}{value}{mark}"

    def _explain(self, error: yaml.MarkedYAMLError) -> ConfigurationError:
        problem, context = error.problem or "", error.context or ""
        unclosed = any(part in context for part in ("flow", "quoted", "simple key"))
        mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
        row = mark.line if mark else 0
        written = self._row(row)
        if re.match(r" *(- *)?\t", written):
            cause = "YAML does not allow a tab for indentation; use spaces"
        elif "simple key" in context:
            cause = "expected `key: value`, with a space after the colon"
        elif "escape" in problem:
            cause = "a backslash is special between double quotes; use single quotes"
        elif "mapping values" in problem and written.count(": ") < 2:
            cause = "this key is indented wrongly, or the line before it lacks `: `"
        elif re.search("alias|anchor|tag|block scalar|any token|mapping values", f"{context} {problem}"):
            cause = self._quote_it(row)
        else:
            cause = f"invalid YAML: {problem} {context}; check the indentation, brackets and quotes"
        return refusal(self._file, self._first_line + row, cause)


def _plain(text: str) -> Any:
    if (word := text.lower()) in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
