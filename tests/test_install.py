"""The product as users get it: installed outside the checkout, with no extras."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import home as homes
from support.home import HOOK, until
from support.model_server import call, finish

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.slow


@pytest.fixture
def database_url():
    return None


def pip(python, *arguments):
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "--quiet", *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_installed_copy_runs_the_main_job(source, home, model, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python, package = tmp_path / "venv/bin/python", f"git+file://{ROOT}"
    if source == "wheel":
        pip(python, "wheel", "--no-deps", "--wheel-dir", tmp_path, package)
        [package] = tmp_path.glob("*.whl")
    pip(python, "install", "-c", ROOT / "constraints.txt", package)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(homes, "WAKEFUL", [os.fspath(tmp_path / "venv/bin/wakeful")])

    home.agent(triggers=[HOOK, {"watch": "inbox/*.txt", "settle": "100ms"}])
    model.script(call("remember", title="Order", text="three blue mugs"), finish("logged"), finish("filed"))
    with home.process():
        assert (await home.post(body={"mugs": 3})).status_code == 202
        await until(lambda: [run["result"] for run in home.report("runs")] == ["logged"])
    home.write("work/a/inbox/invoice.txt", "Total due: 12.50")
    with home.process():
        await until(lambda: [run["result"] for run in home.report("runs")] == ["filed", "logged"])
    assert "three blue mugs" in model.requests[-1].text and "12.50" in model.requests[-1].text
    example = subprocess.run([*homes.WAKEFUL, "--home", "fresh", "init", "--example", "watchdog"], check=False)
    assert example.returncode == 0 and list((tmp_path / "fresh/agents").glob("*.md"))
