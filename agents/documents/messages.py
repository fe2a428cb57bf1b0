"""What the daemon and a worker send each other. It is JSON and bytes, so a broken worker cannot run code here."""

import json
import mmap
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from .limits import MAX_TEXT_BYTES
from .sniffing import Label
from .types import Options

CHUNK = 64 * 1024
_SIZE = struct.Struct("!I")


class Request(NamedTuple):
    label: Label
    url: str
    options: Options


class Reply(NamedTuple):
    """The outcome of a conversion. It travels with the text, and then with the content of each picture."""

    kind: str = ""
    pages: int = 0
    notes: Sequence[str] = ()
    encoding: str = ""
    pictures: Sequence[tuple[str, str]] = ()
    """The name and the media type of each picture."""
    has_pictures: bool = False
    """Whether the option `pictures` makes a difference for this file."""
    error: str = ""
    binary: bool = False
    """Whether the error is that the file is of no known format."""
    provisional: bool = False
    """Whether a fuller reply follows. This one stands if the worker dies first."""
    spent: bool = False
    """Whether the worker has grown so large that it should end."""


def new_buffer(size: int) -> memoryview:
    """Return memory that goes back to the system after use. A large `bytes` would leave the heap larger for good."""
    return memoryview(mmap.mmap(-1, size) if size > CHUNK else bytearray(size))


def send(connection: socket.socket, header: Request | Reply, contents: Sequence[bytes | memoryview]) -> None:
    encoded = json.dumps([header, [len(content) for content in contents]]).encode()
    connection.sendall(_SIZE.pack(len(encoded)) + encoded)
    for content in contents:
        connection.sendall(content)


def receive(connection: socket.socket) -> tuple[list[Any], list[memoryview]]:
    """Return the fields of the next header, and its contents. Raises `EOFError` if the other side has gone."""
    (size,) = _SIZE.unpack(_exactly(connection, _SIZE.size))
    fields, sizes = json.loads(bytes(_exactly(connection, size)))
    return fields, [_exactly(connection, size) for size in sizes]


def _exactly(connection: socket.socket, size: int) -> memoryview:
    if size > MAX_TEXT_BYTES:
        raise EOFError
    data = rest = new_buffer(size)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
