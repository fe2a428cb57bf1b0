"""Calling a tool as the loop does, without a run around it."""

import io
from dataclasses import dataclass, field
from pathlib import Path

from wakeful.agents import Context
from wakeful.agents.sandbox.policy import Confinement
from wakeful.agents.tools.base import StoredFile
from wakeful.agents.tools.files.tools import file_tools
from wakeful.state.common.secrets import Secrets


@dataclass
class PlainHarness:
    secrets: Secrets = field(default_factory=lambda: Secrets({}))
    event: dict = field(default_factory=lambda: {"kind": "manual"})
    recorded: str = ""
    prefers_start: bool = False
    page_size: int = 2000
    stored: dict = field(default_factory=dict)
    announced: list = field(default_factory=list)
    attached: list = field(default_factory=list)
    kept: dict = field(default_factory=dict)
    warnings: list = field(default_factory=list)

    def attach(self, name, media_type, content):
        self.attached.append((name, media_type, content))
        return name

    def prefer_start(self):
        self.prefers_start = True

    def keep(self, suffix, content):
        self.kept[f"result:kept{suffix}"] = content
        return f"result:kept{suffix}"

    def warn(self, cause, text):
        self.warnings.append(text)

    def secret(self, name):
        return self.secrets.get(name)

    def scrub(self, text):
        return self.secrets.scrub(text)

    async def stored_result(self, path):
        return StoredFile(io.BytesIO(self.stored[path].encode())) if path in self.stored else None

    def add_to_record(self, text):
        self.recorded += text

    async def announce_write(self, path, digest):
        self.announced.append((path, digest, path.read_bytes() if path.is_file() else None))


async def call(tool, harness=None, /, **arguments):
    context = Context("main", Path("."), "key-1", harness or PlainHarness())
    return await tool.run(tool.validate(arguments), context)


class Files:
    def __init__(self, home):
        self.home, self.root = home, home / "work" / "a"
        self.harness = PlainHarness(Secrets({"API_KEY": "hunter2-hunter2"}))
        readable = (home / "skills",)
        tools = file_tools(Confinement(home, self.root, ("tests/**", "**/*.lock"), None, readable))
        self.tools = {tool.name.removesuffix("_files").removesuffix("_file"): tool for tool in tools}

    async def __call__(self, name, /, **arguments):
        return await call(self.tools[name], self.harness, **arguments)

    def put(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
