"""The `@tool` decorator. It only marks a function, so that importing it costs nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, overload

F = TypeVar("F", bound=Callable[..., Any])
DeclaredEffect = Literal["read", "idempotent", "unsafe"]
MARK = "__wakeful_tool__"


@dataclass(frozen=True, slots=True)
class Declaration:
    effect: DeclaredEffect
    approve: bool
    timeout: float | str
    name: str | None


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *, effect: DeclaredEffect = "unsafe", approve: bool = False, timeout: float | str = 60, name: str | None = None
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    effect: DeclaredEffect = "unsafe",
    approve: bool = False,
    timeout: float | str = 60,
    name: str | None = None,
) -> Any:
    """Offer a function in the home's `tools/` to the agents that list it. Its docstring is what the model reads.

    `effect` says whether a call that was cut off may run again: `read` and `idempotent` ones do, `unsafe` ones do
    not. With `approve`, each call waits for the owner. `timeout` is in seconds, or a duration such as "5m".
    """
    if effect not in get_args(DeclaredEffect):
        raise ValueError(f"effect must be 'read', 'idempotent' or 'unsafe', not {effect!r}")

    def mark(function: F) -> F:
        if not callable(function):
            raise TypeError(f'options of @tool need their names, as in @tool(effect="read"); got {function!r}')
        setattr(function, MARK, Declaration(effect, approve, timeout, name))
        return function

    return mark if function is None else mark(function)
