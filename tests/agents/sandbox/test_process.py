import asyncio
import os
import sys
from pathlib import Path

import pytest

import wakeful.agents
from support.home import until
from support.processes_alive import is_running
from support.tool_calls import call
from wakeful.agents import ToolError
from wakeful.agents.sandbox.paths import command_problem, workspace_problem
from wakeful.agents.sandbox.policy import Confinement
from wakeful.agents.sandbox.process import KEPT_BYTES, CommandResult, run_command
from wakeful.agents.tools.base import UnknownOutcomeError
from wakeful.agents.tools.config import SandboxConfig
from wakeful.agents.tools.shell import shell_tool
from wakeful.state.common.secrets import Secrets

# A process that leaves its session and its parent, and ignores polite signals.
DETACH = """(setsid sh -c 'trap "" TERM HUP; echo $$ > p; mv p pid; exec sleep 100' &); until [ -e pid ]; do :; done"""
either = pytest.mark.parametrize("sandboxed", [False, pytest.param(True, marks=pytest.mark.sandbox)])


def confine(home, sandboxed):
    (home / "work/a").mkdir(parents=True, exist_ok=True)
    return Confinement(home, home / "work/a", (), SandboxConfig() if sandboxed else None)


async def test_input_output_environment_and_code(tmp_path):
    command = 'cat; echo "$GIVEN" > /dev/stderr; yes | head -1; exit 3'
    finished = await run_command(command, cwd=tmp_path, stdin="é\n", env={"GIVEN": "$(x)"}, timeout=30)
    assert finished == CommandResult(3, "é\ny\n", "$(x)\n", False)


async def test_input_that_is_never_read(tmp_path):
    assert (await run_command("true", cwd=tmp_path, stdin="x" * 5_000_000, timeout=30)).code == 0


async def test_long_output_keeps_head_and_tail_and_no_part_of_a_secret(tmp_path):
    secret = "QWERTYUIOPASDFGHJKLZ"
    command = f"echo first; yes {secret} | head -200000; echo last"
    stdout = (await run_command(command, cwd=tmp_path, timeout=60, secrets=Secrets({"A_KEY": secret}))).stdout
    assert stdout.startswith("first") and stdout.endswith("last\n") and "left out" in stdout
    assert len(stdout) < 2 * KEPT_BYTES
    assert not {"Q", "Z"} & set(stdout)


@either
@pytest.mark.parametrize("ending", ["exit", "timeout", "cancel"])
async def test_the_whole_tree_ends_with_the_call(tmp_path, sandboxed, ending):
    confinement = confine(tmp_path, sandboxed)
    command = f"{DETACH}; echo up" + ("" if ending == "exit" else "; sleep 100")
    timeout = 2 if ending == "timeout" else 60
    running = asyncio.create_task(
        run_command(command, cwd=confinement.workspace, timeout=timeout, confinement=confinement)
    )
    await until((confinement.workspace / "pid").exists)
    if ending == "cancel":
        running.cancel()
    await asyncio.wait([running])
    assert not is_running(int((confinement.workspace / "pid").read_text()))
    if ending != "cancel":
        assert running.result() == CommandResult(0 if ending == "exit" else None, "up\n", "", ending == "timeout")


@either
async def test_the_whole_tree_dies_with_the_daemon(tmp_path, sandboxed):
    workspace = confine(tmp_path, sandboxed).workspace
    script = f"""
import asyncio, pathlib
from wakeful.agents.sandbox.process import run_command
from wakeful.agents.sandbox.policy import Confinement, SandboxConfig
here = pathlib.Path({str(workspace)!r})
confinement = Confinement(here.parent.parent, here, (), SandboxConfig()) if {sandboxed} else None
asyncio.run(run_command({DETACH + "; sleep 100"!r}, cwd=here, timeout=100, confinement=confinement))
"""
    daemon = await asyncio.create_subprocess_exec(sys.executable, "-c", script)
    await until((workspace / "pid").exists)
    pid = int((workspace / "pid").read_text())
    assert is_running(pid)
    daemon.kill()
    await daemon.wait()
    await until(lambda: not is_running(pid))


async def test_shell_without_a_sandbox_is_unsafe_and_still_gets_no_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("DAEMON_ONLY", "private")
    shell = shell_tool(confine(tmp_path, sandboxed=False), Secrets({}))
    assert shell.effect == "unsafe"
    assert await call(shell, command='echo "<$DAEMON_ONLY>"') == "<>\n"
    with pytest.raises(ToolError, match=r"Exit code 2\.\n\[stderr\]\nno"):
        await call(shell, command="echo no >&2; exit 2")
    with pytest.raises(ToolError, match="NUL"):
        await call(shell, command="a\0")


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("network", "effect", "error"), [(False, "local", ToolError), (True, "unsafe", UnknownOutcomeError)]
)
async def test_a_timeout_is_unknown_only_with_a_network(tmp_path, network, effect, error):
    shell = shell_tool(
        Confinement(tmp_path, tmp_path / "w", (), SandboxConfig(network=network, timeout=0.2)), Secrets({})
    )
    assert shell.effect == effect
    with pytest.raises(error, match="timed out"):
        await call(shell, command="sleep 100")


def test_workspaces_that_would_let_an_agent_out(tmp_path, monkeypatch):
    home = tmp_path / "homes" / "one"
    (home / "tools").mkdir(parents=True)
    (home / "tools" / "x.py").symlink_to(tmp_path / "project" / "x.py")
    (home / "alias").symlink_to("agents")
    monkeypatch.setenv("PATH", f"{tmp_path}/repo/bin:{os.environ['PATH']}")
    refused = [home, home.parent, home / "tools/sub", home / "state", home / "alias", tmp_path / "project"]
    for workspace in [*refused, tmp_path / "repo", Path(wakeful.agents.__file__).parent, Path(sys.prefix), Path.home()]:
        assert workspace_problem(home, workspace), workspace
    for workspace in (home / "work/a", home / "data", tmp_path / "elsewhere"):
        assert workspace_problem(home, workspace) is None


@pytest.mark.parametrize(
    ("command", "refused"),
    [
        ("./work/a/post.sh", True),
        ("python3 -u work/a/post.py", True),
        ("true && X=1 data/post", True),
        ("cd work/a; ./post.sh", True),
        ("./checks/feed.sh work/a/list.txt", False),
        ("cd work/a && cat report.md", False),
        ("python checks/post.py work/a/report.md", False),
    ],
)
def test_an_owners_command_may_not_be_an_agents_file(tmp_path, command, refused):
    assert bool(command_problem(command, tmp_path, [tmp_path / "data"])) == refused


@pytest.mark.parametrize(
    ("command", "refused"),
    [
        ('"$WAKEFUL_WORKSPACE/publish.sh"', True),
        ("cd ${WAKEFUL_WORKSPACE} && ./publish", True),
        ("cd work/a; python not-yet-written.py", True),
        ("echo first # a comment\nsh work/a/publish", True),
        ('cd "$WAKEFUL_WORKSPACE" && git commit -am "Update a.py"', False),
        ('./publish.sh \\\n "$WAKEFUL_WORKSPACE/report.py"', False),
    ],
)
def test_a_script_in_the_workspace_is_found_however_it_is_named(tmp_path, command, refused):
    assert bool(command_problem(command, tmp_path, ())) == refused
