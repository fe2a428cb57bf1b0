"""A worker process. It confines itself, and then converts the files that the daemon sends, one at a time."""

import contextlib
import fcntl
import os
import re
import resource
import signal
import socket
import sys
from collections.abc import Iterator

from .formats.base import Converted, Job
from .formats.dispatch import convert, open_file, outline
from .limits import MAX_TEXT_BYTES, MB
from .messages import Reply, receive, send
from .sniffing import Label
from .types import BinaryError, DocumentError, Options

_SPENT_KILOBYTES = 200 * 1024
_SYSTEM_FOLDERS = ["/usr", "/lib", "/lib64", "/nix/store", "/etc/fonts", "/etc/ld.so.cache", "/etc/localtime"]


def main(lifeline: int, memory: int, processor_seconds: float) -> None:
    _die_with_daemon(lifeline)
    _limit(memory)
    status = os.open("/proc/self/status", os.O_RDONLY)
    _confine()
    connection = socket.socket(fileno=0)
    with contextlib.suppress(EOFError):
        while True:
            (label, url, options), contents = receive(connection)
            # The signal's default action ends the process, even in the middle of a library's native code.
            signal.setitimer(signal.ITIMER_PROF, processor_seconds)
            for reply, sent in _replies(Job(bytes(contents.pop()), Label(*label), Options(*options), url)):
                send(connection, reply._replace(spent=_peak_kilobytes(status) > _SPENT_KILOBYTES), sent)


def _peak_kilobytes(status: int) -> int:
    # `getrusage` would give the daemon's peak, which a child inherits.
    found = re.search(rb"VmHWM:\s*(\d+)", os.pread(status, 65536, 0))
    return int(found[1]) if found else 0


def _replies(job: Job) -> Iterator[tuple[Reply, list[bytes]]]:
    try:
        opened = open_file(job)
        if first := outline(job, opened):
            yield _reply(first, provisional=True)
        yield _reply(convert(job, opened))
    except DocumentError as error:
        yield Reply(error=str(error), binary=isinstance(error, BinaryError)), []


def _reply(converted: Converted, *, provisional: bool = False) -> tuple[Reply, list[bytes]]:
    text = converted.text.replace("\0", "\ufffd").encode(errors="replace")
    if len(text) > MAX_TEXT_BYTES:
        raise DocumentError(f"The text of this file is over {MAX_TEXT_BYTES // MB} MB, too large to read.")
    reply = Reply(
        kind=converted.kind,
        pages=converted.pages,
        notes=[_storable(note) for note in converted.notes],
        encoding=converted.encoding,
        pictures=[(_storable(picture.name), picture.media_type) for picture in converted.pictures],
        has_pictures=converted.has_pictures,
        provisional=provisional,
    )
    return reply, [text, *(picture.content for picture in converted.pictures)]


def _storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()


def _die_with_daemon(lifeline: int) -> None:
    """Have the kernel send SIGIO, which ends this process, when the daemon's end of the socket closes.

    The usual parent-death signal would come when the thread that started this process ends.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _limit(memory: int) -> None:
    """Cap the memory, give the daemon the processor first, and be the first to go when the machine runs out."""
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # The daemon's own limit is lower already.
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def _confine() -> None:
    """Give up the network and all files but programs and fonts, as far as the kernel has Landlock."""
    with contextlib.suppress(OSError, ImportError):
        from landlockpy import AccessFS, Ruleset

        folders = [*sys.path, sys.base_prefix + "/lib", os.path.dirname(__file__), *_SYSTEM_FOLDERS]
        folders += os.environ.get("LD_LIBRARY_PATH", "").split(":")
        with Ruleset() as rules:
            for path in filter(os.path.exists, folders):
                rules.allow_path(
                    path, AccessFS.READ_FILE | (AccessFS.READ_DIR if os.path.isdir(path) else AccessFS.NONE)
                )
            rules.restrict()
