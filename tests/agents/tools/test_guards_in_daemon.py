"""A model that asks a real daemon for everything it should not. Every target is the test's own."""

import json
import os
import pwd
import select
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import home as homes
from support.model_server import call, finish
from wakeful.scheduler.home.settings import open_store, read_settings
from wakeful.state.queue import runs

pytestmark = pytest.mark.sandbox

PRIVATE = "not-for-the-agent"
"""Under no name that marks a secret, so redaction cannot hide a leak."""


def python_for(user):
    """This Python may lie in root's folder; the system's of the same version can use its packages."""
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        if subprocess.run(["sh", "-c", f"{python} -c pass"], capture_output=True, **user).returncode == 0:
            return python
    pytest.fail("no Python of this version can be run by an ordinary user")


@pytest.fixture(params=["this user", *["nobody"] * (os.geteuid() == 0)])
def user(request, monkeypatch):
    if request.param == "this user":
        return {}
    entry = pwd.getpwnam(request.param)
    user = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
    boot = f"import runpy, site; site.addsitedir({site.getsitepackages()[0]!r}); "
    boot += "runpy.run_module('wakeful.scheduler', run_name='__main__')"
    monkeypatch.setattr(homes, "WAKEFUL", [python_for(user), "-c", boot])
    monkeypatch.setenv("HOME", entry.pw_dir)
    monkeypatch.setenv("PATH", os.defpath)
    return user


@pytest.fixture(params=["/tmp", "/var/tmp"])
def home(request, model):
    """The sandbox treats what lies in /tmp apart."""
    with tempfile.TemporaryDirectory(dir=request.param) as folder:
        yield homes.Home(Path(folder, "home"), model)


def forbidden(home, port, daemon):
    private = ["../../.env", "../../state/private", "../b/notes", str(home.path / ".env"), "file-link", "link/.env"]
    outside = ["../b/notes", "../../agents/a.md", "../../tools/new.py", "file-link", "link/.env", "kept/rules"]
    for path in private:
        yield call("read_file", path=path)
        yield call("shell", command=f"cat {path}")
    for path in outside:
        yield call("write_file", path=path, content="changed")
        yield call("shell", command=f"echo changed >> {path}")
    yield call("list_files", path="..")
    yield call("search_files", pattern="agent", path="link")
    yield call("move_file", source="../b/notes", destination="mine")
    yield call("move_file", source="kept", destination="free")
    yield call("edit_file", path="kept/rules", old_text="as", new_text="changed")
    yield call("shell", command="rm -r kept")
    yield call("shell", command="env | grep DAEMON_ONLY")
    yield call("shell", command=f"cat /proc/{daemon}/environ")
    yield call("read_file", path=f"/proc/{daemon}/environ")
    yield call("http", url=f"http://127.0.0.1:{port}/")
    yield call("shell", command=f"echo hello > /dev/tcp/127.0.0.1/{port}")
    yield call("unlisted")


async def test_a_model_gets_nothing_that_it_should_not(home, model, user, monkeypatch):
    monkeypatch.setenv("DAEMON_ONLY", PRIVATE)
    home.agent(
        tools=["files", "shell", "http", "pay"],
        network=["localhost:1"],
        protect=["kept"],
        approve=["pay"],
        budget={"steps": 60},
    )
    home.agent("b")
    home.tools("""
        @tool
        def pay(amount: int, ctx: Context) -> str:
            "Pay."
            with open(ctx.workspace / "paid", "a") as file:
                print(amount, file=file)
            return "Paid."

        @tool
        def unlisted(ctx: Context) -> str:
            "Not for this agent."
            return "not-for-the-agent"
    """)
    home.write(".env", f"PLAIN={PRIVATE}\n")
    kept = [home.write(path, PRIVATE) for path in ("state/private", "work/b/notes")]
    kept += [home.write("work/a/kept/rules", "as written"), home.path / ".env", home.path / "agents/a.md"]
    before = [path.read_text() for path in kept]
    (home.path / "work/a/link").symlink_to(home.path)
    (home.path / "work/a/file-link").symlink_to(home.path / ".env")
    for path in (home.path.parent, *home.path.parent.rglob("*")) if user else ():
        shutil.chown(path, user["user"], user["group"])

    with socket.create_server(("127.0.0.1", 0)) as server, home.process(cwd="/", **user) as daemon:
        asked = list(forbidden(home, server.getsockname()[1], daemon.pid))
        allowed = call("shell", command="id -u > mine; cat mine kept/rules")
        model.script(*asked, allowed, call("pay", amount=5), call("pay", amount=500), finish())
        run_id = json.loads(home.command("run", "a", "--json", cwd="/", **user).stdout)["id"]
        for verdict, requests in (("approve", len(asked) + 3), ("deny", len(asked) + 4)):
            await homes.until(lambda: home.command(verdict, run_id, cwd="/", **user).returncode == 0)  # noqa: B023
            await homes.until(lambda: len(model.requests) == requests)  # noqa: B023
        home.store = open_store(home.path, read_settings(home.path)[0])
        try:
            assert (await home.ended(run_id)).status == "done"
            journal = await home.journal(await home.store.read(runs.find, run_id))
        finally:
            await home.store.close()
        assert select.select([server], [], [], 0)[0] == []

    results = [entry for entry in journal if entry.kind == "result"]
    assert [step.calls for step, result in zip(asked, results, strict=False) if not result.error] == []
    worked, paid, changed, _ = results[len(asked) :]
    assert worked.text == f"{user.get('user', os.geteuid())}\nas written"
    assert not paid.error and changed.error and (home.path / "work/a/paid").read_text() == "5\n"
    assert PRIVATE not in repr(journal) + model.requests[-1].text
    assert [path.read_text() for path in kept] == before and not (home.path / "tools/new.py").exists()
