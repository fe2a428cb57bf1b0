"""A case file: an event, canned tool results, and what must hold."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from ...state.common.config_types import AnyCase, Count, Many, Money, Section, did_you_mean
from ...state.common.text import encode
from ..home.problems import ConfigurationError, Problem
from ..home.text_files import read_text
from ..home.validation import explain_errors
from ..home.yaml_text import parse_yaml
from ..reports import NotFoundError

FOLDER = "tests"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else encode(value)


def _pattern(value: Any) -> Any:
    if isinstance(value, str):
        return value, {}
    if isinstance(value, dict) and len(value) == 1:
        ((tool, arguments),) = value.items()
        if isinstance(arguments, dict | None):
            return tool, arguments or {}
    raise ValueError("write a tool's name, or a name with arguments such as {http: {method: POST}}")


Text = Annotated[str, BeforeValidator(_text)]
CallPattern = Annotated[tuple[str, dict[str, Any]], BeforeValidator(_pattern)]


class Expectations(Section):
    status: AnyCase[Literal["done", "skipped", "stopped", "failed", "waiting"]] = "done"
    reason: str | None = None
    calls: Many[CallPattern] = Field(default_factory=list)
    forbidden: Many[CallPattern] = Field(default_factory=list)
    order: Many[CallPattern] = Field(default_factory=list)
    result: Many[Text] = Field(default_factory=list)
    output: Any = None
    steps: Count | None = None
    tokens: Count | None = None
    usd: Money | None = None


class Case(Section):
    agent: str
    description: str = ""
    text: Text | None = None
    event: Any = None
    content: Text | None = None
    """The content of the file that the event's `path` names."""
    check: Text | None = None
    """The output of the pre-check."""
    results: dict[str, Many[Text]] = Field(default_factory=dict)
    expect: Expectations = Expectations()


def read_cases(home: Path, wanted: list[str]) -> dict[str, Case]:
    """Read the wanted cases, or all of them, by their paths in the home. One error reports every file's problems."""
    paths = sorted(path for path in (home / FOLDER).glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))
    names = {name for path in paths for name in (path.stem, path.name)}
    chosen = {Path(name).name for name in wanted}
    if unknown := sorted(chosen - names):
        raise NotFoundError(f"there is no case {unknown[0]!r} in {home / FOLDER}{did_you_mean(unknown[0], names)}")
    if not paths:
        raise NotFoundError(f"there are no cases in {home / FOLDER}; `wakeful test --save RUN` makes one from a run")
    cases, problems = {}, []
    for path in paths:
        if not chosen or chosen & {path.stem, path.name}:
            file = f"{FOLDER}/{path.name}"
            try:
                cases[file] = parse_case(read_text(home, file), file)
            except ConfigurationError as error:
                problems += error.problems
    if problems:
        raise ConfigurationError(problems)
    return cases


def parse_case(text: str, file: str) -> Case:
    document = parse_yaml(text, file)
    try:
        return Case.model_validate(document.data or {})
    except ValidationError as error:
        found = explain_errors(error, Case, document.data)
        raise ConfigurationError(Problem(file, document.line_of(place), cause) for place, cause in found) from None
