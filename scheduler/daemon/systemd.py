"""Telling systemd that the daemon is ready and alive. Without systemd, nothing happens."""

import asyncio
import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    """Send a state such as `READY=1` or `STOPPING=1`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        abstract = address.startswith("@")
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if abstract else address)


async def ping_watchdog() -> None:
    """Ping systemd's watchdog for as long as the event loop runs. Return at once if there is no watchdog."""
    interval = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
    while interval and os.environ.get("WATCHDOG_PID") in (None, str(os.getpid())):
        notify("WATCHDOG=1")
        await asyncio.sleep(interval / 3)
