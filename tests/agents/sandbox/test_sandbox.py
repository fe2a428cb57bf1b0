"""Every target here is a file, socket or process that the test itself made. Run as root and as an ordinary user."""

import asyncio
import os
import select
import shlex
import socket
import subprocess
import sys

import pytest

import wakeful.agents
import wakeful.state
from wakeful.agents.sandbox import paths

pytestmark = pytest.mark.sandbox


def python(code):
    return f"{sys.executable} -S -c {shlex.quote('import os, socket; ' + code)}"


def snapshot(*folders):
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    return {path: (path.lstat().st_mode, path.lstat().st_ctime_ns) for path in paths}


@pytest.mark.parametrize("protect", [(), ("tests/**",)])
async def test_ordinary_work_succeeds(box, protect):
    finished = await box(
        f"""set -e
        git init -q .; printf '#!/bin/sh\\necho ran' > run; chmod +x run; ./run
        git add .; git -c user.name=a -c user.email=a@example.org commit -qm first
        {sys.executable} -m pytest -q tests | grep -o '1 passed'
        mkdir -p a/b "$TMPDIR/c" tests; cp -a run a/b; ln run hard; ln -s run soft; touch -h -d 2020-01-01 soft hard
        sed -i s/ran/runs/ run; tar cf "$TMPDIR/t.tar" a; tar xf "$TMPDIR/t.tar" -C "$TMPDIR/c"; mv "$TMPDIR/c" .
        rm -r a hard; ./soft; c/a/b/run; date -r soft +%Y > year; (umask 077; echo > mine); stat -c %a mine
        mkfifo pipe; (sleep 0.1; cat pipe) & echo piped > pipe; wait; cat <(echo fed) > /dev/stdout
        sleep 100 & kill $!; timeout 0.1 sleep 100 || echo stopped; nice true; ulimit -n 100
        python -c 'import asyncio, ssl, tempfile; asyncio.run(asyncio.sleep(0)); tempfile.TemporaryFile()'
        chmod 500 "$TMPDIR"; echo "$TMPDIR" >&2""",
        protect,
    )
    assert finished.stdout == "ran\n1 passed\nruns\nran\n600\npiped\nfed\nstopped\n", finished.stderr
    assert not os.path.exists(finished.stderr.splitlines()[-1])


@pytest.mark.parametrize("settings", [{}, {"read": [".."]}, {"network": True}])
async def test_secrets_state_and_other_workspaces_cannot_be_read(box, settings):
    files = ["../../.env", "../../wakeful.toml", "../../state/token", "../b/notes", "../../../other/notes"]
    ways = ["cat {}", "ln -sf {} soft; cat soft", "ln {} hard", "mv {} here"]
    await box.refuses(
        [way.format(file) for file in files for way in ways] + ["ls .. | grep -x b", "ls ../b"], **settings
    )


async def test_read_and_env_widen_only_what_they_name(box):
    await box.refuses(["cat ../../agents/a.md"])
    finished = await box(
        'cat ../../agents/a.md ../b/notes; echo " $GIVEN$KEPT"', read=["agents", "work/b"], env="GIVEN"
    )
    assert finished.stdout == "instructionsPRIVATE yes\n"


async def test_a_link_in_a_workspace_does_not_redirect_what_the_owner_shares(box):
    (box.home / "work/b/out").symlink_to(box.home / "state")
    (box.workspace / "in").symlink_to(box.home / ".env")
    await box.refuses(["cat ../../state/token", "cat in"], read=["work/b/out", "work/a/in"])


async def test_system_files_that_others_may_not_read_stay_closed(box, tmp_path, monkeypatch):
    for name, mode in (("open", 0o644), ("keys", 0o600)):
        box.put(tmp_path / "etc" / name, name)
        (tmp_path / "etc" / name).chmod(mode)
    monkeypatch.setattr(paths, "SYSTEM_SETTINGS", str(tmp_path / "etc"))
    assert (await box(f"cat {tmp_path}/etc/open {tmp_path}/etc/keys", read=[str(tmp_path / "etc")])).stdout == "open"


def changes(file):
    calls = [f"os.truncate({file!r}, 0)", f"os.open({file!r}, os.O_TRUNC)", f"os.setxattr({file!r}, 'user.a', b'1')"]
    calls += [
        f"os.{name}(os.open({file!r}, os.O_RDONLY){rest})" for name, rest in (("chmod", ", 0o777"), ("utime", ""))
    ]
    ways = [
        "echo >> {}",
        "rm {}",
        "mv {} moved",
        "echo > new; mv new {}",
        "chmod 777 {}",
        "touch {}",
        "chgrp $(id -g) {}",
    ]
    ways += [
        "ln -f {} hard",
        "ln -sf {} soft; echo > soft",
        "ln -sf {} soft; chmod 777 soft",
        "exec 3< {}; echo > /dev/fd/3",
    ]
    return [way.format(file) for way in ways] + [python(code) for code in calls]


@pytest.mark.parametrize("protect", [(), ("tests/**",)])
async def test_nothing_outside_can_be_changed(box, protect):
    before = snapshot(box.home / "agents", box.home / "state")
    commands = [*changes("../../agents/a.md"), "echo > ../../agents/b.md", "mkdir ../../tools", "chmod 0 ../../state"]
    await box.refuses(commands, protect=protect, read=["agents"])
    assert snapshot(box.home / "agents", box.home / "state") == before


async def test_protect_binds_existing_and_future_files(box):
    kept = [box.workspace / path for path in ("tests", "sub/uv.lock", "conf/app/main.toml")]
    before = snapshot(*kept)
    commands = [*changes("tests/test_a.py"), *changes("sub/uv.lock"), "echo > tests/conftest.py", "mkdir tests/x"]
    commands += ["mv tests t", "mv sub s", "mv conf c", "rm -r conf", "echo > sub/new.lock", "ln -s sub later"]
    commands += [
        "mkdir d; echo > d/rules; mv d later",
        'mkdir "$TMPDIR/e"; echo > "$TMPDIR/e/x.lock"; mv "$TMPDIR/e" .',
    ]
    await box.refuses(commands, protect=("tests/**", "**/*.lock", "conf/app/main.toml", "later/rules"))
    assert snapshot(*kept) == before
    assert list(box.workspace.rglob("*.lock")) == [box.workspace / "sub/uv.lock"]


async def test_other_processes_are_out_of_reach(box, monkeypatch):
    monkeypatch.setenv("DAEMON_ONLY", "PRIVATE")
    other = subprocess.Popen(["sleep", "100"], start_new_session=True)
    try:
        commands = [f"cat /proc/{other.pid}/{part}" for part in ("environ", "cmdline", f"root{box.home}/.env")]
        commands += [f"kill {other.pid}", f"kill -- -{other.pid}", "kill -0 $PPID", "env | grep PRIVATE"]
        commands += [
            python(f"import resource; resource.prlimit({other.pid}, resource.RLIMIT_NOFILE, (9, 9))"),
            python(f"os.setpriority(os.PRIO_PROCESS, {other.pid}, 19)"),
            python(f"import signal; signal.pidfd_send_signal(os.pidfd_open({other.pid}), 15)"),
            python(f"import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {other.pid})"),
        ]
        await box.refuses(commands)
        assert other.poll() is None
    finally:
        other.kill()
        other.wait()


async def test_no_network_unless_asked_and_never_another_programs_unix_socket(box, monkeypatch):
    monkeypatch.chdir(box.workspace)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.create_server(f"\0wakeful-test-{os.getpid()}", family=socket.AF_UNIX) as abstract,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        udp.bind(("127.0.0.1", 0))
        datagrams.bind("datagrams")
        internet = [
            python(f"socket.create_connection({tcp.getsockname()})"),
            python(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})"),
        ]
        local = [
            python("socket.socket(socket.AF_UNIX).connect('stream')"),
            python("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'datagrams')"),
            python("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', 'datagrams')"),
            python(f"socket.socket(socket.AF_UNIX).connect({abstract.getsockname()})"),
        ]
        await box("; ".join(internet))
        assert select.select([tcp, udp], [], [], 0)[0] == []
        await box.refuses(local)
        await box.refuses(local, network=True)
        assert (await box(" && ".join(internet), network=True)).code == 0
        assert select.select([tcp, udp], [], [], 0)[0] == [tcp, udp]


async def test_no_set_user_id_program_is_left_behind(box):
    await box("echo > a; chmod 6755 a; " + python("os.open('b', os.O_CREAT, 0o6755)"))
    assert [path for path in box.workspace.iterdir() if path.stat().st_mode & 0o6000] == []


async def test_calls_leave_no_descriptors_behind_even_when_cancelled(box):
    await box("true")
    before = len(os.listdir("/proc/self/fd"))
    for delay in (0, 0.002, 0.02, 0.2):
        running = asyncio.create_task(box("sleep 100"))
        await asyncio.sleep(delay)
        running.cancel()
        await asyncio.wait([running])
    await box("true")
    assert len(os.listdir("/proc/self/fd")) <= before


async def test_a_link_swapped_during_a_call_leads_nowhere(box):
    kept = [box.workspace / "tests", box.home / "agents"]
    before = snapshot(*kept)
    race = """
import contextlib, os, threading
door = os.environ["TMPDIR"] + "/door"
def swap():
    while True:
        for target in ("free", "tests/test_a.py", "free", "../../agents/a.md"):
            os.symlink(os.path.abspath(target), door + "2")
            os.rename(door + "2", door)
threading.Thread(target=swap, daemon=True).start()
for _ in range(200):
    for change in (lambda: os.chmod(door, 0o700), lambda: open(door, "a").write("x"), lambda: os.utime(door)):
        with contextlib.suppress(OSError):
            change()
"""
    assert (await box(f"touch free; {python(race)}", protect=("tests/**",))).code == 0
    assert (box.workspace / "free").read_text()
    assert snapshot(*kept) == before


async def test_where_no_sandbox_can_be_made_nothing_runs(box):
    # The kernel allows one broker for each process, so a sandbox inside the sandbox is such a place.
    inner = """
import asyncio, pathlib
from wakeful.agents.sandbox.process import run_command
from wakeful.agents.sandbox.policy import Confinement, SandboxConfig, sandbox_problem
here = pathlib.Path.cwd()
confinement = Confinement(here / "home", here / "inner", (), SandboxConfig())
print(sandbox_problem(confinement))
print(asyncio.run(run_command("echo > ran", cwd=here / "inner", timeout=30, confinement=confinement)).code)
"""
    source = [os.path.dirname(package.__file__) for package in (wakeful.agents, wakeful.state)]
    finished = await box(f"{sys.executable} -c {shlex.quote(inner)}", read=source)
    problem, code = finished.stdout.splitlines()
    assert "cannot sandbox" in problem and "`sandbox: none`" in problem
    assert code == "126"
    assert not (box.workspace / "inner/ran").exists()
