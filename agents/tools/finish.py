"""The `finish` tool: how it is declared, and the final answer that a call of it gives."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ...state.common.text import decode, encode
from .base import Arguments, ToolError
from .schema import schema_validator

OUTCOMES = ("ok", "quiet", "failed")


@dataclass(slots=True)
class FinalAnswer:
    summary: str
    outcome: str = "ok"
    output: Any = None


class Finish:
    def __init__(self, schema: dict[str, Any] | None, *, flat: bool) -> None:
        self._schema = schema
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
        output = {} if self._schema is None else {"output": _rebased(self._schema)}
        return {"type": "object", "properties": properties | output, "required": ["summary", *output]}

    def read_call(self, arguments: Arguments) -> FinalAnswer:
        """Raise `ToolError` unless the arguments declare a failure or fit the agent's `output`."""
        if self._flat:
            return FinalAnswer(encode(arguments), output=self._checked_output(arguments))
        summary, outcome = arguments.get("summary"), str(arguments.get("outcome") or "ok").strip().lower()
        if outcome not in OUTCOMES:
            raise ToolError(f"outcome must be one of {', '.join(OUTCOMES)}.")
        if unknown := arguments.keys() - {"summary", "outcome", "output"}:
            raise ToolError(f"finish takes summary, outcome and output, not {', '.join(sorted(unknown))}.")
        output = arguments.get("output")
        if outcome != "failed":
            output = self._checked_output(output)
        if summary is None and output is not None:
            summary = encode(output)
        if not isinstance(summary, str) and (summary is not None or outcome == "ok"):
            raise ToolError("summary is required, as text.")
        return FinalAnswer(summary or "", outcome, output)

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


def finish_tool(schema: dict[str, Any] | None, *, flat: bool) -> Finish:
    """With `flat`, the tool takes the fields of the schema directly."""
    return _cached(encode(schema), flat)


@lru_cache(maxsize=256)
def _cached(schema: str, flat: bool) -> Finish:
    return Finish(decode(schema), flat=flat)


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
