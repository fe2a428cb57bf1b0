"""What people expect of a shell works in the sandbox, and a job that runs away is ended."""

import asyncio
import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest
from landlockpy import abi_version

from support.home import until
from wakeful.agents.sandbox import policy, process

pytestmark = pytest.mark.sandbox
with_namespaces = pytest.mark.parametrize("box", ["this machine"], indirect=True)

SUITE = """
import multiprocessing, subprocess, tempfile
from multiprocessing import shared_memory

def test_files(tmp_path):
    (tmp_path / "a").write_text("a")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile(dir=folder) as file:
        subprocess.run("echo nameless > /dev/stdout", shell=True, stdout=file, check=True)
        file.seek(0)
        assert file.read() == b"nameless\\n"

def test_processes():
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    shared_memory.SharedMemory(create=True, size=10).unlink()
"""
SERVERS = """
import http.server, multiprocessing, threading, urllib.request

def test_loopback():
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert urllib.request.urlopen(f"http://localhost:{server.server_port}/").status == 200

def test_unix_socket():
    with multiprocessing.Manager() as manager:
        assert manager.list([1])[0] == 1
"""
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q test_it.py"


async def test_a_suite_with_temporary_files_and_processes_passes(box):
    box.put(box.workspace / "test_it.py", SUITE)
    assert "2 passed" in (await box(PYTEST)).stdout


async def test_temporary_files_and_standard_streams_work(box):
    finished = await box(
        """set -e; file=$(mktemp); echo a > "$file"; cd "$(mktemp -d)"; diff "$file" <(echo a)
        echo b | cat /dev/stdin; echo c > >(cat); wait $!; cat <<< d; echo e | tee /dev/stderr > /dev/null"""
    )
    assert (finished.stdout, finished.stderr) == ("b\nc\nd\n", "e\n")


@with_namespaces
async def test_a_suite_reaches_its_own_servers(box):
    box.put(box.workspace / "test_it.py", SERVERS)
    report = (await box(PYTEST)).stdout
    if abi_version() >= policy.LANDLOCK_FOR_UNIX_SOCKETS:
        assert "2 passed" in report
    else:  # An older kernel cannot tell the command's own Unix sockets from others, so all are refused.
        assert "1 failed, 1 passed" in report and "FAILED test_it.py::test_unix_socket" in report


@with_namespaces
async def test_tmp_is_the_commands_own(box):
    name = f"/tmp/{uuid.uuid4()}"
    finished = await box(f"mkdir {name} && cp /bin/echo {name} && {name}/echo ran && mv {name} kept")
    assert finished.stdout == "ran\n" and (box.workspace / "kept/echo").exists()
    assert (await box(f"echo > {name}")).code == 0
    assert not os.path.exists(name) and (await box(f"cat {name}")).code == 1


@with_namespaces
async def test_another_commands_tmp_is_out_of_reach(box):
    other = asyncio.create_task(box("echo $$ > draft; mv draft pid; until [ -e go ]; do sleep 0.05; done; ls /tmp"))
    await until((box.workspace / "pid").exists)
    await box.refuses(["echo > /proc/$(cat pid)/root/tmp/planted", "mkdir /proc/$(cat pid)/root/tmp/planted"])
    (box.workspace / "go").touch()
    assert "planted" not in (await other).stdout


@pytest.mark.parametrize("box", ["as in a container"], indirect=True)
async def test_without_namespaces_the_error_says_what_cannot_work(box):
    assert "/tmp cannot be used" in (await box(f"echo > /tmp/{uuid.uuid4()}")).stderr
    box.put(box.workspace / "test_it.py", SERVERS)
    assert "cannot start a server unless the owner" in (await box(PYTEST + " -k loopback")).stderr
    assert (await box("false")).stderr == ""


@with_namespaces
async def test_a_command_has_lower_priority_than_the_daemon(box):
    running = asyncio.create_task(box("echo $$ > draft; mv draft pid; sleep 20"))
    await until((box.workspace / "pid").exists)
    pid = int((box.workspace / "pid").read_text())
    standing = os.getpriority(os.PRIO_PROCESS, pid), Path(f"/proc/{pid}/oom_score_adj").read_text()
    running.cancel()
    await asyncio.wait([running])
    assert standing == (min(os.nice(0) + 10, 19), "1000\n")


async def test_too_many_processes_end_the_command(box, monkeypatch):
    monkeypatch.setitem(policy.LIMITS, "tasks", 20)
    finished = await box("for _ in $(seq 100); do sleep 20 & done; wait")
    assert finished.code and "over 20 processes" in finished.stderr


async def test_a_filling_disk_ends_the_command_and_files_can_still_be_removed(box, monkeypatch):
    monkeypatch.setitem(policy.LIMITS, "spare_bytes", shutil.disk_usage(box.workspace).total)
    monkeypatch.setitem(policy.LIMITS, "spare_share", 1)
    finished = await box("head -c 64M /dev/zero > large; sleep 20")
    assert finished.code and "disk is nearly full" in finished.stderr
    assert (await box("rm large")).code == 0


@with_namespaces
async def test_endless_output_ends_the_command(box, monkeypatch):
    monkeypatch.setattr(process, "MAX_OUTPUT", 4 << 20)
    finished = await box("timeout 20 yes")
    assert finished.code and "over 4 MB of output" in finished.stderr
