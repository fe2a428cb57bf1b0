import shlex

import pytest

from wakeful.agents.sandbox import policy
from wakeful.agents.sandbox.policy import Confinement, sandbox_problem
from wakeful.agents.sandbox.process import run_command
from wakeful.agents.tools.config import SandboxConfig
from wakeful.state.common.secrets import Secrets


class Box:
    def __init__(self, home):
        self.home, self.workspace = home, home / "work/a"
        for path in (".env", "wakeful.toml", "state/token", "work/b/notes", "../other/notes"):
            self.put(home / path, "PRIVATE")
        for path in ("tests/test_a.py", "sub/uv.lock", "conf/app/main.toml"):
            self.put(self.workspace / path, "def test_a(): pass")
        self.put(home / "agents/a.md", "instructions")

    def put(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    async def __call__(self, command, protect=(), **settings):
        confinement = Confinement(
            self.home, self.workspace, protect, SandboxConfig(**settings), (), (self.home / "../other",)
        )
        assert sandbox_problem(confinement) is None
        secrets = Secrets({"GIVEN": "yes", "KEPT": "PRIVATE"})
        return await run_command(command, cwd=self.workspace, timeout=100, confinement=confinement, secrets=secrets)

    async def refuses(self, commands, **settings):
        script = "\n".join(f"({command}) > /dev/null 2>&1 && echo {shlex.quote(command)}" for command in commands)
        assert (await self(f"{script}\necho checked", **settings)).stdout == "checked\n"


@pytest.fixture(params=["this machine", "as in a container", "as in a container on an old kernel"])
def box(request, tmp_path, monkeypatch):
    if "container" in request.param:
        monkeypatch.setattr(policy, "has_namespaces", lambda: False)
    if "old kernel" in request.param:
        monkeypatch.setattr(policy, "LANDLOCK_FOR_SIGNALS", 1000)
        monkeypatch.setattr(policy, "LANDLOCK_FOR_UNIX_SOCKETS", 1000)
    return Box(tmp_path / "home")
