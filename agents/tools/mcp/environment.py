"""What an MCP server gets from the daemon's environment: proxies, certificate authorities and a writable HOME."""

import contextlib
import ipaddress
import os
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from ....state.common.secrets import Secrets
from ...sandbox.paths import path_folders
from ..config import McpServerConfig

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_NETWORK_VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.upper, _PROXY_VARIABLES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
# Programs write into these folders of HOME, so a substitute has its own. The first kind also holds settings.
_MIXED_FOLDERS = {".config", ".local", ".local/share"}
_CACHE_FOLDERS = {".cache", ".npm", ".local/state"}


def server_environment(config: McpServerConfig, secrets: Secrets, home: Path) -> dict[str, str]:
    """Return a command's variables, beyond the few that the SDK passes on by itself. This may write to the disk."""
    variables = {name: value for name in _NETWORK_VARIABLES if (value := secrets.find(name))}
    if any(name.lower() in _PROXY_VARIABLES[:3] for name in variables):
        bypassed = ",".join(filter(None, [_proxy_variable(secrets, "no"), "localhost,127.0.0.1,::1"]))
        bypassed = "*" if bypassed.startswith("*,") else bypassed
        # Without the last one, Node's `fetch` ignores proxies.
        variables |= {"no_proxy": bypassed, "NO_PROXY": bypassed, "NODE_USE_ENV_PROXY": "1"}
    variables["PATH"] = os.pathsep.join(map(str, path_folders()))
    if not _is_writable(user_home := os.path.expanduser("~")):
        substitute = home / "state" / "mcp-home"
        _mirror(Path(user_home), substitute, "")
        variables["HOME"] = str(substitute)
    return variables | {name: secrets.get(variable) for name, variable in config.env.items()}


def _is_writable(folder: str) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _mirror(original: Path, substitute: Path, folder: str) -> None:
    """Make a writable folder with links to what the original holds, so that `.npmrc` and the like still apply."""
    (substitute / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        for name in (os.path.join(folder, entry) for entry in os.listdir(original / folder)):
            if name in _MIXED_FOLDERS:
                _mirror(original, substitute, name)
            elif name not in _CACHE_FOLDERS:
                with contextlib.suppress(FileExistsError):
                    (substitute / name).symlink_to(original / name)


def proxy_for(url: str, secrets: Secrets) -> str | None:
    """Return the proxy that the variables name for a URL. This machine is never proxied."""
    parts = urlsplit(url)
    proxy = _proxy_variable(secrets, parts.scheme) or _proxy_variable(secrets, "all")
    bypassed = [*_proxy_variable(secrets, "no").lower().replace(",", " ").split(), "localhost", "127.0.0.0/8", "::1"]
    if not proxy or any(_covers(entry, parts.hostname or "", parts.port) for entry in bypassed):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _proxy_variable(secrets: Secrets, scheme: str) -> str:
    return secrets.find(f"{scheme}_proxy") or secrets.find(f"{scheme.upper()}_PROXY") or ""


def _covers(entry: str, host: str, port: int | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    suffix = f".{entry.lstrip('*.')}"
    return entry == "*" or any(name.endswith(suffix) for name in (f".{host}", f".{host}:{port}"))
