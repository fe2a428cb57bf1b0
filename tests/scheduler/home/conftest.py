import os

import pytest

from wakeful.scheduler.home.loader import load_home

SETTINGS = 'model = "lab:small"\n[providers.lab]\nbase_url = "http://127.0.0.1:9/v1"\n'


class Folder:
    """A home's files, with a model that needs no key and is never called."""

    def __init__(self, path):
        self.path = path
        self.settings()

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def settings(self, top="", tables=""):
        self.write("wakeful.toml", top + SETTINGS + tables)

    def agent(self, front="", name="a"):
        return self.write(f"agents/{name}.md", f"---\n{front}\n---\nDo the job.\n")

    def load(self, **options):
        return load_home(self.path, **options)

    def problems(self):
        return [str(problem) for problem in self.load().problems]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in os.environ:
        if name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    return Folder(tmp_path / "home")
