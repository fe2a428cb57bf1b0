"""The sources that pydantic-settings merges into `Settings`: wakeful.toml and the `WAKEFUL_*` variables."""

import io
import re
from collections.abc import Iterator, Mapping
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource, TomlConfigSettingsSource

from ...agents.config import DailyBudget
from .problems import error_at
from .settings_files import TOML, read_settings_file

PREFIX = "WAKEFUL_"
DELIMITER = "__"

_TOML_ADVICE = {
    "Invalid value": 'text needs plain quotes, as in key = "value"',
    "Expected newline or end of document after a statement": 'text needs plain quotes, as in retention = "90d"',
    "Invalid statement": "expected key = value, or a [table]",
    "Cannot overwrite a value": "this key is given twice",
}


class TomlSource(TomlConfigSettingsSource):
    """The settings in wakeful.toml. A syntax error is raised as a `ConfigurationError` with its line."""

    def __init__(self, settings_cls: type[BaseSettings], home: Path) -> None:
        # Given the path, the library would refuse a byte order mark, UTF-16 and no-break spaces.
        text = read_settings_file(home, TOML)
        try:
            super().__init__(settings_cls, _InMemoryFile(TOML, text))
        except RecursionError:
            raise error_at(TOML, 1, "values are nested too deeply") from None
        except ValueError as error:
            cause, _, position = str(error).partition(" (at ")
            match = re.match(r"line (\d+)", position)
            line = int(match[1]) if match else text.rstrip().count("\n") + 1
            raise error_at(TOML, line, f"invalid TOML: {_TOML_ADVICE.get(cause, cause)}") from None


class VariablesSource(EnvSettingsSource):
    """The settings in `WAKEFUL_*` variables, from the environment and from .env alike.

    `DotEnvSettingsSource` is not used for .env, because it always expands `${...}`, which would corrupt a password.
    """

    def __init__(self, settings_cls: type[BaseSettings], variables: Mapping[str, str]) -> None:
        super().__init__(settings_cls, case_sensitive=False, env_nested_delimiter=DELIMITER)
        self.env_vars = {
            DELIMITER.join(place): value
            for name, value in variables.items()
            if (place := setting_named_by(name, settings_cls))
        }


def setting_named_by(variable: str, settings_cls: type[BaseSettings]) -> tuple[str, ...]:
    """The keys that lead to the setting that a variable names, or `()` if it names none.

    `WAKEFUL_BUDGET__DAILY_USD` gives `("budget", "daily_usd")`. After `BUDGET` and `MEMORY` one underscore is enough,
    and `BUDGET` may be left out.
    """
    if not variable.upper().startswith(PREFIX):
        return ()
    name = re.sub(r"^(budget|memory)_+", rf"\1{DELIMITER}", variable[len(PREFIX) :].lower())
    place = ("budget", name) if name in DailyBudget.model_fields else tuple(name.split(DELIMITER))
    return place if place[0] in settings_cls.model_fields else ()


class _InMemoryFile(Traversable):
    """Text that is already decoded, in the form that pydantic-settings takes in place of a path."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text

    @property
    def name(self) -> str:
        return self._name

    def open(self, mode: str = "r", *_args: object, **_options: object) -> Any:
        return io.BytesIO(self.read_bytes()) if "b" in mode else io.StringIO(self._text)

    def read_bytes(self) -> bytes:
        return self._text.encode()

    def read_text(self, encoding: str | None = None) -> str:
        return self._text

    def is_file(self) -> bool:
        return True

    def is_dir(self) -> bool:
        return False

    def iterdir(self) -> Iterator[Traversable]:
        raise NotADirectoryError(self._name)

    def joinpath(self, *descendants: object) -> Traversable:
        raise NotADirectoryError(self._name)
