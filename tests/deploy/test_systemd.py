"""The unit, and what the daemon tells systemd. The slow tests need systemd-analyze and libseccomp."""

import asyncio
import ctypes
import errno
import re
import subprocess
import sys

import pytest

from support.home import HOOK
from support.model_server import call, finish
from wakeful.scheduler.daemon import systemd
from wakeful.scheduler.daemon.main import DRAIN_TIMEOUT

ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def analyze(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def values(deploy, key):
    return " ".join(re.findall(rf"(?m)^{key}=(.*)", (deploy / "wakeful.service").read_text())).split()


def system_calls(names):
    for name in names:
        if name.startswith("@"):
            yield from system_calls(re.findall(r"(?m)^ +([@\w-]+)$", analyze("syscall-filter", name)))
        else:
            yield name


def filter_for(allowed):
    """What systemd does before it starts a service: a function that binds the calling process."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(REFUSE))
    for name in allowed:
        seccomp.seccomp_rule_add(rules, ALLOW, seccomp.seccomp_syscall_resolve_name(name.encode()), 0)

    def bind():
        assert seccomp.seccomp_load(rules) == 0

    return bind


@pytest.mark.parametrize("variables", [{}, {"WATCHDOG_USEC": "1000", "WATCHDOG_PID": "1"}])
async def test_without_a_watchdog_of_its_own_nothing_runs(monkeypatch, variables):
    monkeypatch.delenv("WATCHDOG_USEC", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    await asyncio.wait_for(systemd.ping_watchdog(), 5)


@pytest.mark.parametrize("database_url", [None])
async def test_the_daemon_reports_ready_alive_and_stopping(home, manager, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "150000")
    home.agent()
    with home.process() as daemon:
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        daemon.terminate()
        while manager.recv(99) != b"STOPPING=1":
            pass
        assert daemon.wait() == 0


@pytest.mark.parametrize("file", ["wakeful.service", "compose.yaml", "compose.postgres.yaml", "kubernetes.yaml"])
def test_every_supervisor_waits_longer_than_the_daemon_drains(deploy, file):
    timeout = r"(?:TimeoutStopSec=|stop_grace_period: |terminationGracePeriodSeconds: )(\d+)"
    [seconds] = re.findall(timeout, (deploy / file).read_text())
    assert int(seconds) > DRAIN_TIMEOUT + 15


@pytest.mark.slow
def test_the_unit_is_valid_and_hardened(deploy, tmp_path):
    unit = tmp_path / "wakeful.service"
    unit.write_text((deploy / unit.name).read_text().replace("/opt/wakeful/bin/wakeful", sys.executable))
    analyze("verify", "--recursive-errors=no", unit)
    analyze("security", "--offline=true", "--threshold=30", unit)


@pytest.mark.slow
@pytest.mark.parametrize("database_url", [None])
async def test_the_sandbox_holds_under_the_units_system_call_filter(home, model, deploy):
    home.agent(tools=["shell"], protect=["kept"], triggers=[HOOK])
    home.write("work/a/kept", "as it was")
    model.script(call("shell", command="echo 7 > made && chmod 600 made; echo no > kept; cat ../../.env"), finish())
    with home.process(preexec_fn=filter_for(set(system_calls(values(deploy, "SystemCallFilter"))))):
        await home.post()
        while len(model.requests) < 2:
            await asyncio.sleep(0.05)
    made = home.path / "work/a/made"
    assert (made.read_text(), made.stat().st_mode & 0o777) == ("7\n", 0o600)
    assert (home.path / "work/a/kept").read_text() == "as it was"
    assert ".env: Permission denied" in str(model.requests[1].results)


@pytest.mark.slow
@pytest.mark.parametrize("database_url", [None])
async def test_a_filter_without_the_sandboxs_calls_is_noticed(home):
    home.agent(tools=["shell"])
    checked = home.command("check", preexec_fn=filter_for(set(system_calls(["@system-service"])) - {"seccomp"}))
    assert checked.returncode == 2
    assert "sandbox" in checked.stdout + checked.stderr
