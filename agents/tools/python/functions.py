"""Python functions as tools: the signature gives the schema, and the docstring the description."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import to_json

from ....state.common.blocking import SideLoops, in_thread
from ....state.common.config_types import parse_duration
from ....state.queue.batch import UnloadedEvent
from ..base import Arguments, Context, Effect, Tool, ToolError, UnknownOutcomeError
from ..built_in import BUILT_IN_NAMES
from ..decorator import MARK, Declaration
from .modules import describe_failure, import_tool_file, reset_imports
from .patterns import validator_of

# Exceptions are matched by class name, since each HTTP library has its own and none should be imported for this.
_CONNECTION_LOST = re.compile(
    "Timeout|TimedOut|Connection(Error|Closed|Lost)|Disconnect|TransportError|IncompleteRead|ChunkedEncoding"
    "|ProtocolError|ClientPayloadError|SSLEOF"
)
_NEVER_SENT = re.compile("ConnectionRefused|ConnectError|ConnectTimeout|PoolTimeout|ClientConnector|NewConnection")
_side_loops: dict[str, SideLoops] = {}


def as_tool(
    function: Callable[..., Any],
    *,
    effect: Effect | Callable[[Arguments], Effect],
    group: str = "",
    approve: bool = False,
    timeout: float = 60,
    name: str | None = None,
    side_loops: SideLoops | None = None,
) -> Tool:
    """Make a tool of a function.

    A plain function runs in a thread. A coroutine runs on the caller's event loop, unless `side_loops` is given.
    """
    signature = _Signature(function)
    is_coroutine = inspect.iscoroutinefunction(function)

    async def call(arguments: Arguments) -> Any:
        if is_coroutine:
            return await (side_loops.run(lambda: function(**arguments)) if side_loops else function(**arguments))
        result = await in_thread(function, **arguments)
        if inspect.isawaitable(result):  # It is a coroutine behind a plain decorator.
            return await (side_loops.run(lambda: result) if side_loops else result)
        return result

    async def run(arguments: Arguments, context: Context) -> str:
        if side_loops and signature.context_names:  # The owner's tool may be the first to need the folder.
            context.workspace.mkdir(parents=True, exist_ok=True)
        try:
            return _as_text(await call(arguments | dict.fromkeys(signature.context_names, context)))
        except SystemExit as error:
            raise RuntimeError(f"the tool raised {error!r}") from error
        except Exception as error:
            if effect in ("unsafe", "idempotent") and _may_have_been_sent(error):
                raise UnknownOutcomeError(f"{type(error).__name__}: {error}") from error
            raise

    name = name or function.__name__
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"{name!r} cannot name a tool: models accept up to 64 of A-Z, a-z, 0-9, _ and -")
    description = inspect.getdoc(function) or name.replace("_", " ")
    return Tool(name, description, signature.schema, signature.validate, run, effect, approve, timeout, group)


def load_tools(folder: Path) -> tuple[dict[str, Tool], list[tuple[Path, int, str]]]:
    """Import the folder's files anew. Return their `@tool` functions, and each problem as file, line and cause."""
    tools: dict[str, Tool] = {}
    defined_at: dict[str, str] = {}
    problems: list[tuple[Path, int, str]] = []
    seen: list[Any] = []
    reset_imports(folder)
    for file in sorted(folder.glob("[!.]*.py")):
        try:
            module = import_tool_file(file)
        except (Exception, SystemExit) as error:
            if (problem := describe_failure(error, file)) not in problems:
                problems.append(problem)
            continue
        for function in list(vars(module).values()):
            declared = inspect.getattr_static(function, MARK, None)
            if not isinstance(declared, Declaration) or function in seen:
                continue
            seen.append(function)
            code = getattr(inspect.unwrap(function), "__code__", None)
            path, line = (Path(code.co_filename), code.co_firstlineno) if code else (file, 1)
            try:
                tool = _declared_tool(function, declared, defined_at)
            except Exception as error:
                problems.append((path, line, str(error).partition("\n")[0]))
            else:
                tools[tool.name], defined_at[tool.name] = tool, f"{path.name}:{line}"
    return tools, problems


def _declared_tool(function: Callable[..., Any], declared: Declaration, defined_at: dict[str, str]) -> Tool:
    name = declared.name or function.__name__
    if name in BUILT_IN_NAMES:
        raise ValueError(f"{name!r} is the name of a built-in tool; choose another")
    if name in defined_at:
        raise ValueError(f"a tool named {name!r} is already defined at {defined_at[name]}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"{name} yields; a tool must return its result")
    return as_tool(
        function,
        effect=declared.effect,
        approve=declared.approve,
        timeout=parse_duration(declared.timeout),
        name=name,
        side_loops=_side_loops.setdefault(function.__module__, SideLoops()),
    )


class _Signature:
    """A function's parameters, as a JSON schema and a validator of arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.context_names: list[str] = []
        self._null_means_default: set[str] = set()
        hints = get_type_hints(function, localns={"Context": Context}, include_extras=True)
        # Fields get neutral names, since a parameter may be called `json`, `copy` or `_id`.
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            hint = hints.get(name, Any)
            if hint is Context or Context in get_args(hint) or (name == "ctx" and name not in hints):
                self.context_names.append(name)
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ValueError(f"a model passes each argument by name, so a tool cannot take `{parameter}`")
            field = f"field{len(fields)}"
            self._names[field] = name
            fields[field] = (hint, ... if parameter.default is parameter.empty else parameter.default)
            if parameter.default is not parameter.empty and type(None) not in get_args(hint):
                self._null_means_default.add(name)
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, alias_generator=self._names.__getitem__)
        model: type[BaseModel] = create_model("Arguments", __config__=config, **fields)
        self._validator = validator_of(model)
        self.schema = model.model_json_schema(schema_generator=_SchemaWithoutTitles)

    def validate(self, arguments: Arguments) -> Arguments:
        # Models write null for an argument that they mean to leave out.
        given = {
            name: value
            for name, value in arguments.items()
            if value is not None or name not in self._null_means_default
        }
        try:
            values = self._validator.validate_python(given).__dict__
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:10]]
            parameter_names = ", ".join(self._names.values()) or "no arguments"
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}. This tool takes: {parameter_names}.") from None
        return {name: values[field] for field, name in self._names.items()}


class _SchemaWithoutTitles(GenerateJsonSchema):
    """Leaves out titles, which only repeat names and would be paid for in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> JsonSchemaValue:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
        return generated


def _as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    if isinstance(result, bytes):
        return result.decode(errors="replace")
    try:
        return to_json(result, inf_nan_mode="null", fallback=_as_json).decode()
    except ValueError:  # The effect has happened, so the call must not look failed.
        return repr(result)


def _as_json(value: object) -> object:
    return value.load() if isinstance(value, UnloadedEvent) else str(value)


def _may_have_been_sent(error: BaseException) -> bool:
    """Whether a timeout or a broken connection is behind the error, unless it came before anything was sent."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain and not isinstance(cause, ToolError):
        if isinstance(cause, BaseExceptionGroup):
            return any(map(_may_have_been_sent, cause.exceptions))
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    # The outermost match decides, because a refused connection further in may belong to an earlier attempt.
    for exception in chain:
        class_names = " ".join(kind.__name__ for kind in type(exception).__mro__)
        if _CONNECTION_LOST.search(class_names):
            return not _NEVER_SENT.search(f"{class_names} {exception}")
    return False
