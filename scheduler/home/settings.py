"""A home's settings. The environment overrides .env, which overrides wakeful.toml."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from ...agents.config import DailyBudget
from ...agents.memory.config import MemoryConfig
from ...agents.models.config import ModelConfig, ProviderConfig
from ...agents.tools.config import McpServerConfig
from ...state.common.config_types import Count, Duration, Many, Place
from ...state.common.secrets import Secrets
from ...state.outbox.config import NotifyConfig
from ...triggers.schedule.config import ZoneName
from .problems import ConfigurationError, Problem, error_at
from .redaction import find_secrets
from .settings_files import DOTENV, TOML, read_dotenv, toml_line
from .settings_sources import TomlSource, VariablesSource, setting_named_by
from .validation import explain_errors

if TYPE_CHECKING:
    from ...state.common.clock import Clock
    from ...state.db.store import Store

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8750


def split_address(text: str) -> tuple[str, int]:
    """The host and port of an address. The host defaults to loopback, so that only this machine can connect."""
    text = text.strip()
    try:
        url = urlsplit(f"//:{text}" if text.isdigit() else "//" + text.removeprefix("http://").removesuffix("/"))
        if text and not url.path and re.fullmatch(r"[\w.:%-]*", url.hostname or ""):
            return url.hostname or DEFAULT_HOST, DEFAULT_PORT if url.port is None else url.port
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an address like 127.0.0.1:8750 or [::1]:8750")


def _normalize_address(text: str) -> str:
    host, port = split_address(text)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _normalize_public_url(text: str) -> str:
    if not re.fullmatch(r"(?i)https?://[^/\s?#]+[^\s?#]*", text.strip()):
        raise ValueError("must be a URL like https://agents.example.org")
    return text.strip().rstrip("/")


def _check_database_url(url: str) -> str:
    if not re.match(r"(postgres(ql)?|sqlite)(\+\w+)?://", url):
        raise ValueError("must be a URL like postgresql://user@host/name, or be left out for SQLite")
    return url


Address = Annotated[str, AfterValidator(_normalize_address)]


class _InvalidSettingsError(Exception):
    """Carries the place and message of each invalid setting to `read_settings`, which finds the file and line."""

    def __init__(self, errors: list[tuple[Place, str]]) -> None:
        self.errors = errors


class Settings(BaseSettings):
    """The keys of wakeful.toml. Use `read_settings` to load them."""

    model_config = SettingsConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, case_sensitive=True)

    model: Annotated[Many[str], NoDecode] = Field(default_factory=list)
    listen: Address = f"{DEFAULT_HOST}:{DEFAULT_PORT}"
    hooks_listen: Address | None = None
    """A second address, which serves only webhooks, approval links and health."""
    public_url: Annotated[str, AfterValidator(_normalize_public_url)] | None = None
    database: Annotated[str, AfterValidator(_check_database_url)] | None = Field(None, repr=False)
    concurrency: Count = 64
    timezone: ZoneName | None = None
    retention: Duration = 90 * 86400
    notify: Many[NotifyConfig] = Field(default_factory=list)
    budget: DailyBudget = DailyBudget()
    memory: MemoryConfig = MemoryConfig()
    providers: dict[str, ProviderConfig] = Field(default_factory=dict)
    models: dict[str, ModelConfig] = Field(default_factory=dict)
    mcp: dict[str, McpServerConfig] = Field(default_factory=dict)

    def __init__(self, home: Path, variables: Mapping[str, str]) -> None:
        super().__init__(home=home, variables=variables)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The sources, highest priority first. The constructor's arguments say what to read, and are not settings."""
        arguments = init_settings()
        return VariablesSource(settings_cls, arguments["variables"]), TomlSource(settings_cls, arguments["home"])

    @model_validator(mode="wrap")
    @classmethod
    def _explain_errors(cls, merged: dict[str, object], validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Reword validation errors. That needs the merged sources, which only a validator gets to see."""
        # A key such as `_env_file` is an option of pydantic-settings, not a misspelt setting, so none is suggested.
        if options := [key for key in merged if key.startswith("_")]:
            raise _InvalidSettingsError([((key,), f"unknown key {key!r}") for key in options])
        try:
            return validate(merged)
        except ValidationError as error:
            raise _InvalidSettingsError(list(explain_errors(error, cls, merged))) from None

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else _host_zone()

    @property
    def address(self) -> tuple[str, int]:
        return split_address(self.listen)

    @property
    def hooks_address(self) -> tuple[str, int] | None:
        return split_address(self.hooks_listen) if self.hooks_listen else None


def find_home(option: Path | None) -> Path:
    """The home's absolute path: the `--home` option, else `WAKEFUL_HOME`, else `~/.wakeful`."""
    return Path(os.path.abspath(os.path.expanduser(option or os.environ.get("WAKEFUL_HOME") or "~/.wakeful")))


def read_settings(home: Path, secrets: Secrets | None = None) -> tuple[Settings, Secrets]:
    """Read a home's settings and secrets, or raise `ConfigurationError`.

    If `secrets` is given, it is updated in place, but only after the settings have proved valid.
    """
    if not home.is_dir():
        raise error_at(str(home), None, "there is no home here; make one with `wakeful init`, or name one with --home")
    dotenv = {name: entry.value for name, entry in read_dotenv(home).items()}
    variables = {name: value for source in (dotenv, os.environ) for name, value in source.items() if value}
    try:
        settings = Settings(home, variables)
    except SettingsError as error:
        key = str(error).split('"')[1]  # The error names its field only in its message, between quotes.
        raise ConfigurationError([setting_problem(home, (key,), f"{key}: a list or table is given as JSON")]) from None
    except _InvalidSettingsError as invalid:
        raise ConfigurationError(setting_problem(home, place, cause) for place, cause in invalid.errors) from None
    secrets = secrets or Secrets({})
    secrets.replace(variables, find_secrets(home, settings, dotenv, variables))
    return settings, secrets


def setting_problem(home: Path, place: Place, cause: str) -> Problem:
    """A problem that points at where the setting got its value: an environment variable, .env or wakeful.toml."""
    origins: list[tuple[str, str, int | None]] = [(name, name, None) for name, value in os.environ.items() if value]
    origins += [(name, DOTENV, entry.line) for name, entry in read_dotenv(home).items() if entry.value]
    for name, file, line in origins:
        # The variable may set the table that holds the place, or one key inside the place.
        if (named := setting_named_by(name, Settings)) and named[: len(place)] == place[: len(named)]:
            return Problem(file, line, cause)
    return Problem(TOML, toml_line(home, place), cause)


def open_store(home: Path, settings: Settings, clock: "Clock | None" = None) -> "Store":
    """Open the home's database and bring its tables up to date, or raise `DatabaseError`."""
    from ...state.db import restores
    from ...state.db.engine import Database
    from ...state.db.store import Store

    database = Database(home / "state", settings.database)
    try:
        database.migrate()
        restores.check(database, clock)
    except BaseException:
        database.close()
        raise
    return Store(database, clock)


def _host_zone() -> ZoneInfo:
    import tzlocal

    try:
        return tzlocal.get_localzone()
    except (LookupError, ValueError, OSError):
        raise error_at(TOML, 1, 'the host\'s time zone has no name; set one, such as timezone = "UTC"') from None
