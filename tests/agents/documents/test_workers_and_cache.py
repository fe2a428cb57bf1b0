"""The worker processes, and the cache of their results."""

import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.document_samples import read, text
from support.office_files import archive, image, text_pdf
from support.processes_alive import is_running
from wakeful.agents.documents import reader
from wakeful.agents.documents.cache import Cache
from wakeful.agents.documents.limits import MB
from wakeful.agents.documents.types import DocumentError
from wakeful.agents.documents.workers import Workers

SLOW_PAGE = b"<html>" + b"<div/>" * 300_000
"""Parsing this takes minutes, all of them in native code."""


@pytest.fixture
def use(monkeypatch):
    """Gives the reader a cache and workers of its own."""
    made = []

    def use(cache=None, **limits):
        made.append(workers := Workers(**limits))
        monkeypatch.setattr(reader, "WORKERS", workers)
        monkeypatch.setattr(reader, "CACHE", cache or Cache())
        return workers

    yield use
    for workers in made:
        workers.end_resting()


def counted(workers):
    calls, convert = [], workers.convert
    workers.convert = lambda *arguments: calls.append(1) or convert(*arguments)
    return calls


def resting(workers):
    """Start a worker, and return it once it rests."""
    read(b"<p>hello", "a.html")
    return psutil.Process(workers._resting[-1].process.pid)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_file_is_converted_once_whatever_its_name_and_however_many_read_it(use):
    calls, pdf = counted(use()), text_pdf("Total")
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda n: text(pdf, f"{n}.pdf"), range(8))) == {"[Page 1]\nTotal\n"}
    read(pdf, "a.pdf", pictures=False)
    assert len(calls) == 1
    assert "Other" in text(text_pdf("Other"), "0.pdf")
    assert [len(read(image(), pictures=wanted).pictures) for wanted in (False, True)] == [0, 1]


def test_a_full_cache_starts_afresh_and_its_documents_stay_readable(use):
    calls = counted(use(Cache(max_bytes=1)))
    first = read(b"<p>one", "a.html")
    assert [text(page, "a.html") for page in (b"<p>two", b"<p>one")] == ["two\n", "one\n"]
    assert (len(calls), first.text(9)) == (3, "one\n")


def test_workers_and_threads_go_when_idle(use):
    threads = set(threading.enumerate())
    use(Cache(idle_seconds=0.1), idle_seconds=0.1)
    children = set(psutil.Process().children())
    read(b"<p>hello", "a.html")
    until(lambda: set(psutil.Process().children()) <= children and set(threading.enumerate()) <= threads)


def test_a_worker_has_no_secrets_and_yields_the_processor(use, monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    worker = resting(use())
    assert "API_KEY" not in worker.environ()
    assert worker.nice() == min(psutil.Process().nice() + 10, 19)


def test_a_worker_of_a_large_daemon_is_used_again(use):
    _ballast = b"x" * (250 * MB)
    workers = use()
    first = resting(workers)
    read(b"<p>again", "a.html")
    assert [worker.process.pid for worker in workers._resting] == [first.pid]


def test_a_worker_that_was_killed_while_it_rested_is_replaced(use):
    worker = resting(use())
    worker.kill()
    until(lambda: not is_running(worker.pid))
    assert text(b"<p>again", "a.html") == "again\n"


def test_a_file_that_takes_too_long_harms_only_its_own_call_and_only_once(use):
    calls = counted(use(processor_seconds=0.6))
    for _ in range(2):
        with pytest.raises(DocumentError, match="too complex"):
            read(SLOW_PAGE, "a.html")
    assert len(calls) == 1
    assert text(b"<p>fine", "a.html") == "fine\n"


def test_a_member_that_kills_the_worker_leaves_the_rest_of_its_archive_readable(use):
    use(processor_seconds=0.8)
    data = archive({"a.txt": b"fine", "slow.html": SLOW_PAGE})
    assert "slow.html" in text(data) and 'part="a.txt"' in read(data).notes[0]
    assert text(data, part="a.txt") == "fine"


def test_a_file_that_needs_too_much_memory_is_refused(use):
    use(memory=150 * MB)
    bitmap = image("BMP")
    with pytest.raises(DocumentError, match="memory"):
        read(bitmap[:18] + (15_000).to_bytes(4, "little") * 2 + bitmap[26:])


def test_a_stuck_worker_holds_up_no_other_file_and_its_failure_is_not_kept(use):
    workers = use(quick=1, slow=1, quick_seconds=0.05)
    stuck = resting(workers)
    stuck.suspend()
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(text, b"<p>first", "a.html")
        until(lambda: not workers._slow._value)
        workers._quick_seconds = 60
        assert text(b"<p>second", "a.html") == "second\n"
        stuck.kill()
        with pytest.raises(DocumentError, match="Try again"):
            waiting.result()
    assert text(b"<p>first", "a.html") == "first\n"


def test_a_slow_file_begins_again_when_the_slow_lane_has_room(use):
    workers = use(slow=1, quick_seconds=0.05)
    stuck = resting(workers)
    stuck.suspend()
    with ThreadPoolExecutor(1) as threads:
        with workers._slow:
            waiting = threads.submit(text, b"<p>patient", "a.html")
            until(lambda: not is_running(stuck.pid))
        assert waiting.result() == "patient\n"


def test_a_call_ends_at_its_deadline_with_its_worker(use):
    workers = use()
    stuck = resting(workers)
    stuck.suspend()
    workers._wall_seconds = 0.1
    with pytest.raises(DocumentError, match="took too long"):
        read(b"<p>late", "a.html")
    assert not is_running(stuck.pid)


@pytest.mark.slow
def test_a_busy_worker_dies_with_the_daemon_which_imports_no_converter():
    script = """if True:
        import sys
        from wakeful.agents.documents.reader import read_document
        read_document(b"<p>caf\\xe9", "a.html")
        print(sorted({"PIL", "anydoc", "chardet", "liteparse", "selectolax"} & set(sys.modules)), flush=True)
        read_document(b"<div/>" * 2_000_000, "a.html")"""
    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as daemon:
        assert daemon.stdout.readline() == "[]\n"
        (worker,) = daemon.children()
        until(lambda: worker.cpu_times().user > 1)
        daemon.send_signal(signal.SIGKILL)
    psutil.wait_procs([worker], timeout=5)
    assert not is_running(worker.pid)


@pytest.mark.sandbox
def test_a_confined_worker_can_reach_neither_files_nor_the_network(tmp_path):
    (secret := tmp_path / ".env").write_text("KEY=1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"""if True:
            import socket
            from wakeful.agents.documents.worker import _confine
            _confine()
            for attempt in (lambda: open({str(secret)!r}), lambda: socket.socket().connect({server.getsockname()})):
                try:
                    attempt()
                except PermissionError:
                    print("refused")"""
        assert subprocess.check_output([sys.executable, "-I", "-c", script], text=True).split() == ["refused"] * 2
