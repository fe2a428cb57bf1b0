"""Which URLs `http` may reach, and at which addresses."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable

from ....state.common.blocking import in_thread
from ..base import ToolError
from ..config import HostRule

Resolver = Callable[[str], Awaitable[list[str]]]

LOOKUP_TIMEOUT = 10.0
WEB_PORTS = {"http": 80, "https": 443}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# These look public, but lead to a machine's own platform services. Older Pythons call the second one global.
_PLATFORM_NETWORKS = [ipaddress.ip_network("168.63.129.16/32"), ipaddress.ip_network("192.0.0.0/24")]


async def system_resolver(host: str) -> list[str]:
    found = await in_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def rule_for(rules: list[HostRule], host: str, port: int) -> HostRule | None:
    """Return the most specific rule that allows the host and port, if any does."""
    matching = [rule for rule in rules if _matches_host(rule.name, host) and _allows_port(rule, port)]
    return max(matching, key=lambda rule: ("*" not in rule.name, len(rule.name), bool(rule.port)), default=None)


def _matches_host(name: str, host: str) -> bool:
    return host.endswith(name[1:]) if name.startswith("*") else host == name


def _allows_port(rule: HostRule, port: int) -> bool:
    if rule.port:
        return port == rule.port
    # Local services seldom use the web's ports, so a rule that names a host by its address allows any port.
    return port in WEB_PORTS.values() or rule.name in ("*", "localhost") or _is_address(rule.name)


async def checked_addresses(rule: HostRule, host: str, resolver: Resolver) -> list[str]:
    """Resolve the host once and check its addresses. The request uses these, so no later DNS answer diverts it."""
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT):
            addresses = [host] if _is_address(host) else await resolver(host)
    except (OSError, UnicodeError):
        addresses = []
    if not addresses:
        raise ToolError(f"{host} could not be looked up. Check its spelling, or try later.")
    if "*" in rule.name and not all(map(is_public, addresses)):
        raise ToolError(f"{host} is a private address, which is not allowed unless the owner lists it by name.")
    return addresses


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if inner := inner or address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
        if address not in _GLOBAL_UNICAST:
            return False
    return (
        address.is_global and not address.is_multicast and not any(address in network for network in _PLATFORM_NETWORKS)
    )


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
