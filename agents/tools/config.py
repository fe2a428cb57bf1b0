"""How the owner configures the sandbox, the hosts that `http` may reach, and MCP servers."""

import ipaddress
import re
import shlex
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ...state.common.config_types import Duration, Many, Section, Variable

_HOST = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def _words(command: Any) -> Any:
    return shlex.split(command) if isinstance(command, str) else command


def _same_names(names: Any) -> Any:
    if isinstance(names, str):
        return {names: names}
    return {str(name): name for name in names} if isinstance(names, list) else names


class SandboxConfig(Section):
    """What `shell` and `verify` get beyond the workspace."""

    network: bool = False
    read: Many[str] = Field(default_factory=list)
    """Files and folders to read, absolute or relative to the home."""
    env: Many[Variable] = Field(default_factory=list)
    """Variables to pass on from the environment or `.env`."""
    timeout: Duration = 120
    """The time limit of one `shell` call."""


class HostRule(Section):
    """One entry of `network`: `example.org`, `localhost:8080`, `*.example.org` or `*`."""

    host: str
    token_env: Variable | None = None
    token_header: str = Field("Authorization", pattern=r"^[A-Za-z0-9_-]+$")
    """`Authorization` carries `Bearer TOKEN`; any other header carries the token alone."""
    idempotent: bool = False
    """The host honours `Idempotency-Key`, so a write that was cut off may be sent again."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"host": value} if isinstance(value, str) else value

    @field_validator("host")
    @classmethod
    def _tidy(cls, typed: str) -> str:
        name, port = _split_host(typed)
        name = f"[{name}]" if ":" in name else name
        return f"{name}:{port}" if port else name

    @model_validator(mode="after")
    def _token_has_an_owner(self) -> Self:
        if self.token_env and self.name == "*":
            raise ValueError("a token for `*` would be sent to anyone; name the host that it belongs to")
        return self

    @property
    def name(self) -> str:
        return _split_host(self.host)[0]

    @property
    def port(self) -> int | None:
        return _split_host(self.host)[1]


def _split_host(typed: str) -> tuple[str, int | None]:
    text = typed.strip()
    try:
        return str(ipaddress.ip_address(text)), None
    except ValueError:
        pass
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        name, port = (url.hostname or "").rstrip("."), url.port
        name = str(ipaddress.ip_address(name)) if ":" in name else _ascii_host(name)
    except ValueError as error:
        raise ValueError(f"{typed!r} is not a host: {error}") from None
    if url.path.strip("/") or url.query or url.username:
        raise ValueError(f"an entry allows a whole host; write {name!r}, with no path or login")
    if ":" not in name and not _HOST.fullmatch(name):
        raise ValueError(f"{typed!r} is not a host like example.org, localhost:8080, *.example.org or *")
    return name, port


def _ascii_host(name: str) -> str:
    if name.isascii():
        return name
    import idna  # The standard library's codec is older than httpx's, and disagrees on ß.

    return ".".join(label if label.isascii() else idna.encode(label).decode() for label in name.split("."))


def split_spec(spec: str) -> tuple[str, str]:
    """Split `mcp:git:git_log` or `mcp:git/git_log` into server and tool. The tool is empty for `mcp:git`."""
    server, _, name = re.sub("[:/]", ":", spec.partition(":")[2], count=1).partition(":")
    return server.strip(), name.strip()


class OAuthConfig(Section):
    """What `wakeful login` needs where a server does not register clients by itself, or suggests too many scopes."""

    issuer: str | None = None
    client_id: str | None = None
    client_secret_env: Variable | None = None
    scopes: Many[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _client_has_an_issuer(self) -> Self:
        if (self.client_id or self.client_secret_env) and not (self.client_id and self.issuer):
            raise ValueError("a client needs `client_id` and `issuer`, the URL of the service that registered it")
        return self


class McpServerConfig(Section):
    """An `[mcp.NAME]` table."""

    command: Annotated[list[str], BeforeValidator(_words)] = Field(default_factory=list)
    url: str | None = None
    env: Annotated[dict[str, Variable], BeforeValidator(_same_names)] = Field(default_factory=dict)
    """For a command: variables to pass on, as a list of names or as `{ITS_NAME = "OUR_NAME"}`."""
    token_env: Variable | None = None
    """For a URL: sent as `Authorization: Bearer`."""
    headers_env: dict[str, Variable] = Field(default_factory=dict)
    """For a URL: headers, each with the variable that holds its value."""
    oauth: OAuthConfig = OAuthConfig()
    timeout: Duration = 60
    idle: Duration = 300
    """How long the server is kept after its last call."""
    read: Many[str] = Field(default_factory=list)
    """Tools that change nothing, by name or glob. A server's own hints are not trusted."""
    idempotent: Many[str] = Field(default_factory=list)

    @property
    def has_own_authorization(self) -> bool:
        """Whether the settings fill the `Authorization` header, which leaves no room for OAuth."""
        has_login = re.match(r"[^/]*//[^/]*@", self.url or "")
        return bool(self.token_env or has_login or "authorization" in map(str.lower, self.headers_env))

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.url and not re.match(r"(?i)https?://[^/]", self.url):
            raise ValueError("`url` must start with http:// or https://")
        if self.url and self.env:
            raise ValueError("`env` is for a `command`; a `url` takes `token_env` and `headers_env`")
        if self.command and (self.token_env or self.headers_env):
            raise ValueError("`token_env` and `headers_env` are for a `url`; a `command` takes `env`")
        if self.oauth.model_fields_set and (self.command or self.has_own_authorization):
            raise ValueError("`oauth` is for a `url` with no token of its own")
        return self
