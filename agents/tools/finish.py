"""The `finish` tool: how it is declared, and the final answer that a call of it gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from ...state.common.text import decode, encode
from .base import Arguments, ToolError
from .built_in import GROUPS
from .schema import schema_validator

OUTCOMES = ("ok", "quiet", "failed")
MAX_FILES = 50
_REACH_FILES = frozenset({"files", "shell", *GROUPS["files"]})


@dataclass(slots=True)
class FinalAnswer:
    summary: str
    outcome: str = "ok"
    output: Any = None
    files: list[str] = field(default_factory=list)


class Finish:
    def __init__(self, schema: dict[str, Any] | None, *, flat: bool, files: bool) -> None:
        self._schema = schema
        self._takes_files = files and not flat
        self._flat = bool(flat and schema and schema.get("properties"))
        self.description = "Finish the task." if self._flat else "End the run with its result."

    @property
    def parameters(self) -> dict[str, Any]:
        if self._flat and self._schema:
            return self._schema
        properties: dict[str, Any] = {
            "summary": {"type": "string", "description": "The result, for the owner."},
            "outcome": {
                "type": "string",
                "enum": list(OUTCOMES),
                "description": "ok (default); quiet if there is nothing to tell; failed if the job is not done.",
            },
        }
        if self._takes_files:
            properties["files"] = {
                "type": "array",
                "items": {"type": "string"},
                "description": "Paths of workspace files to send to the owner with the result.",
            }
        output = {} if self._schema is None else {"output": _rebased(self._schema)}
        return {"type": "object", "properties": properties | output, "required": ["summary", *output]}

    def read_call(self, arguments: Arguments) -> FinalAnswer:
        """Raise `ToolError` unless the arguments declare a failure or fit the agent's `output`."""
        if self._flat:
            return FinalAnswer(encode(arguments), output=self._checked_output(arguments))
        summary, outcome = arguments.get("summary"), str(arguments.get("outcome") or "ok").strip().lower()
        if outcome not in OUTCOMES:
            raise ToolError(f"outcome must be one of {', '.join(OUTCOMES)}.")
        known = ["summary", "outcome", *(["files"] if self._takes_files else [])]
        if unknown := arguments.keys() - {*known, "output"}:
            raise ToolError(f"finish takes {', '.join(known)} and output, not {', '.join(sorted(unknown))}.")
        output = arguments.get("output")
        if outcome != "failed":
            output = self._checked_output(output)
        if summary is None and output is not None:
            summary = encode(output)
        if not isinstance(summary, str) and (summary is not None or outcome == "ok"):
            raise ToolError("summary is required, as text.")
        return FinalAnswer(summary or "", outcome, output, _paths(arguments.get("files")))

    def read_reply(self, text: str) -> FinalAnswer:
        try:
            return FinalAnswer(text, output=None if self._schema is None else self._checked_output(text))
        except ToolError:
            raise ToolError("A plain reply cannot end this run. Call finish with the required output.") from None

    def _checked_output(self, output: Any) -> Any:
        if self._schema is None:
            return output
        try:
            return self._validate(output)
        except ToolError as error:
            try:  # Models often give an object as its JSON text.
                return self._validate(decode(output))
            except (ToolError, TypeError, ValueError):
                raise ToolError(f"output is {'missing' if output is None else 'wrong'}. {error}") from None

    @cached_property
    def _validate(self) -> Any:
        return schema_validator(self._schema or {})


def can_have_files(tools: Iterable[str]) -> bool:
    """Whether an agent with these tools works on files in its workspace."""
    return not _REACH_FILES.isdisjoint(tools)


def finish_tool(schema: dict[str, Any] | None, *, flat: bool, files: bool) -> Finish:
    """With `flat`, which is for a small model, the tool takes the fields of the schema directly, and no files."""
    return _cached(encode(schema), flat, files)


@lru_cache(maxsize=256)
def _cached(schema: str, flat: bool, files: bool) -> Finish:
    return Finish(decode(schema), flat=flat, files=files)


def _paths(files: Any) -> list[str]:
    if files and isinstance(files, str):  # Models often give one path alone, or the list as its JSON text.
        try:
            files = decode(files) if files.startswith("[") else [files]
        except ValueError:
            files = [files]
    if not isinstance(paths := files or [], list) or not all(isinstance(path, str) and path for path in paths):
        raise ToolError('files must be a list of paths in the workspace, such as ["report.csv"].')
    if len(paths) > MAX_FILES:
        raise ToolError(f"files takes at most {MAX_FILES} paths, not {len(paths):,}. Hand in fewer, or one archive.")
    return paths


def _rebased(schema: Any) -> Any:
    """Return the schema with its own references still right when it stands under `properties.output`."""
    if isinstance(schema, list):
        return [_rebased(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rebased = {key: _rebased(value) for key, value in schema.items() if key not in ("$schema", "$id")}
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
        rebased["$ref"] = f"#/properties/output{reference[1:]}"
    return rebased
