"""The home's settings: wakeful.toml, under `WAKEFUL_*` variables from .env, under those from the environment."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError
from pydantic_settings.sources import PydanticBaseSettingsSource

from ...agents.config import DailyBudget
from ...agents.memory.config import MemoryConfig
from ...agents.models.config import ModelConfig, ProviderConfig
from ...agents.tools.config import McpServerConfig
from ...state.common.config_types import Count, Duration, Many, Place
from ...state.common.secrets import Secrets
from ...triggers.schedule.config import ZoneName
from ..notify.config import NotifyConfig
from .problems import ConfigurationError, Problem, refusal
from .settings_files import DOTENV, TOML, read_dotenv, read_toml, toml_line
from .validation import faults

if TYPE_CHECKING:
    from ...state.common.clock import Clock
    from ...state.db.store import Store

PREFIX = "WAKEFUL_"
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8750

_TELLING_NAME = re.compile(r"(?i)key|token|secret|pass|pwd|cred|auth|private|sign|hook|dsn|cookie|session")
_MAIL_ADDRESS = re.compile(r"^[\w.+-]+@[\w.-]+$")
_SERVICE_URL = re.compile(r"(?!https?:)\w+://")
_PLAIN_VARIABLE = re.compile(
    r"(?i)WAKEFUL_(HOME|MODEL_CACHE)|\w+_BASE_URL|AZURE_OPENAI_ENDPOINT|TZ|LANG|LC_\w+|XDG_\w+"
)
_PASSWORD = re.compile(r"://[^/:@]*:(.+)@|[?&]password=([^&]+)")


def split_address(text: str) -> tuple[str, int]:
    """With no host, only this machine can connect."""
    text = text.strip()
    try:
        url = urlsplit(f"//:{text}" if text.isdigit() else "//" + text.removeprefix("http://").removesuffix("/"))
        if text and not url.path and re.fullmatch(r"[\w.:%-]*", url.hostname or ""):
            return url.hostname or DEFAULT_HOST, DEFAULT_PORT if url.port is None else url.port
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an address like 127.0.0.1:8750 or [::1]:8750")


def _address(text: str) -> str:
    host, port = split_address(text)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _public_url(text: str) -> str:
    if not re.fullmatch(r"(?i)https?://[^/\s?#]+[^\s?#]*", text.strip()):
        raise ValueError("must be a URL like https://agents.example.org")
    return text.strip().rstrip("/")


def _database(url: str) -> str:
    if not re.match(r"(postgres(ql)?|sqlite)(\+\w+)?://", url):
        raise ValueError("must be a URL like postgresql://user@host/name, or be left out for SQLite")
    return url


Address = Annotated[str, AfterValidator(_address)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, case_sensitive=True)

    model: Annotated[Many[str], NoDecode] = Field(default_factory=list)
    listen: Address = f"{DEFAULT_HOST}:{DEFAULT_PORT}"
    hooks_listen: Address | None = None
    """A second address, which serves only webhooks, approval links and health."""
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    database: Annotated[str, AfterValidator(_database)] | None = Field(None, repr=False)
    concurrency: Count = 64
    timezone: ZoneName | None = None
    retention: Duration = 90 * 86400
    notify: Many[NotifyConfig] = Field(default_factory=list)
    budget: DailyBudget = DailyBudget()
    memory: MemoryConfig = MemoryConfig()
    providers: dict[str, ProviderConfig] = Field(default_factory=dict)
    models: dict[str, ModelConfig] = Field(default_factory=dict)
    mcp: dict[str, McpServerConfig] = Field(default_factory=dict)

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """`read_settings` gathers the sources, as they depend on the home."""
        return (init_settings,)

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else _host_zone()

    @property
    def address(self) -> tuple[str, int]:
        return split_address(self.listen)

    @property
    def hooks_address(self) -> tuple[str, int] | None:
        return split_address(self.hooks_listen) if self.hooks_listen else None


class _Variables(EnvSettingsSource):
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = {"__".join(place): value for name, value in variables.items() if (place := _place_of(name))}
        super().__init__(Settings, case_sensitive=False, env_nested_delimiter="__")

    def _load_env_vars(self) -> Mapping[str, str | None]:
        return self._variables


def find_home(option: Path | None) -> Path:
    return Path(os.path.abspath(os.path.expanduser(option or os.environ.get("WAKEFUL_HOME") or "~/.wakeful")))


def read_settings(home: Path, secrets: Secrets | None = None) -> tuple[Settings, Secrets]:
    """Raises `ConfigurationError`. Given `secrets` are brought up to date, once the settings have proved usable."""
    if not home.is_dir():
        raise refusal(str(home), None, "there is no home here; make one with `wakeful init`, or name one with --home")
    written = {name: value for name, (value, _) in read_dotenv(home).items()}
    variables = {name: value for source in (written, os.environ) for name, value in source.items() if value}
    try:
        data = _overlay(read_toml(home), _Variables(variables)())
    except SettingsError as error:
        key = str(error).split('"')[1]
        raise ConfigurationError([setting_problem(home, (key,), f"{key}: a list or table is given as JSON")]) from None
    if options := [key for key in data if key.startswith("_")]:  # pydantic-settings would take them for its own.
        raise ConfigurationError(setting_problem(home, (key,), f"unknown key {key!r}") for key in options)
    try:
        settings = Settings.model_validate(data)
    except ValidationError as error:
        raise ConfigurationError(setting_problem(home, *fault) for fault in faults(error, Settings, data)) from None
    secrets = secrets or Secrets({})
    secrets.replace(variables)
    for name, value in written.items():
        if not _place_of(name) and not _PLAIN_VARIABLE.fullmatch(name) and _may_be_secret(name, value):
            secrets.learn(name, value)
    for name, url in (*written.items(), ("database", settings.database or "")):
        for password in map("".join, _PASSWORD.findall(url)):
            secrets.learn(name, password)
            secrets.learn(name, unquote(password))
    return settings, secrets


def _may_be_secret(name: str, value: str) -> bool:
    """Blanking out `production` or a mail address would spoil instructions and results, and hide nothing."""
    if _TELLING_NAME.search(name) or "secret" in value.lower():
        return True
    words = re.findall(r"[^\W_]{6,}", _MAIL_ADDRESS.sub("", value))
    return any(len(word) >= 16 or not word.isalpha() for word in words) or bool(_SERVICE_URL.match(value))


def setting_problem(home: Path, place: Place, cause: str) -> Problem:
    """A problem at the variable or line that gave a setting its value."""
    sources = [(name, name, None) for name, value in os.environ.items() if value]
    sources += [(name, DOTENV, line) for name, (value, line) in read_dotenv(home).items() if value]
    for name, file, line in sources:
        if (given := _place_of(name)) and given[: len(place)] == place[: len(given)]:
            return Problem(file, line, cause)
    return Problem(TOML, toml_line(home, place), cause)


def open_store(home: Path, settings: Settings, clock: "Clock | None" = None) -> "Store":
    """With its tables up to date. Raises `DatabaseError`."""
    from ...state.db.engine import Database
    from ...state.db.store import Store

    database = Database(home / "state", settings.database)
    try:
        database.migrate()
    except BaseException:
        database.close()
        raise
    return Store(database, clock)


def _place_of(variable: str) -> tuple[str, ...]:
    """The setting that a variable names, if any. After `BUDGET` and `MEMORY` one underscore is enough."""
    if not variable.upper().startswith(PREFIX):
        return ()
    name = re.sub(r"^(budget|memory)_+", r"\1__", variable[len(PREFIX) :].lower())
    place = ("budget", name) if name in DailyBudget.model_fields else tuple(name.split("__"))
    return place if place[0] in Settings.model_fields else ()


def _overlay(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlay(below.get(key), value) for key, value in above.items()}
    return above


def _host_zone() -> ZoneInfo:
    import tzlocal

    try:
        return tzlocal.get_localzone()
    except (LookupError, ValueError, OSError):
        raise refusal(TOML, 1, 'the host\'s time zone has no name; set one, such as timezone = "UTC"') from None
