import os
import shlex
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from support.home import WAKEFUL
from wakeful.scheduler.cli.app import app

MODEL_LIBRARIES = {"pydantic_ai", "openai", "anthropic", "google", "genai_prices", "mcp", "aiohttp", "httpx"}
COMMANDS = typer.main.get_command(app).commands


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *WAKEFUL[1:], *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


async def test_help_and_runs_import_little(wakeful, home):
    await wakeful("runs")
    for_help, for_runs = imported_by("--help"), imported_by("--home", home.path, "runs")
    assert "typer" in for_help and not for_help & {*MODEL_LIBRARIES, "sqlalchemy", "pydantic", "asyncio"}
    assert "sqlalchemy" in for_runs and not for_runs & {*MODEL_LIBRARIES, "sqlmodel", "alembic", "fastapi"}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_the_help_parse(name):
    examples = CliRunner().invoke(app, [name, "--help"]).stdout.partition("Examples:")[2].strip().splitlines()
    assert examples
    for example in examples:
        assert shlex.split(example)[:2] == ["wakeful", name]
        COMMANDS[name].make_context(name, shlex.split(example)[2:])


def test_the_home_may_be_named_before_after_or_by_variable(wakeful, home, tmp_path):
    right, wrong = str(home.path), str(tmp_path / "nowhere")
    for arguments, variable in (
        (["--home", right, "runs"], wrong),
        (["--home", wrong, "runs", "--home", right], wrong),
        (["runs"], right),
    ):
        assert CliRunner().invoke(app, arguments, env={"WAKEFUL_HOME": variable}).stdout == "No runs.\n"
    missing = CliRunner().invoke(app, ["runs", "--home", wrong])
    assert missing.exit_code == 2 and "wakeful init" in missing.stderr
    assert not os.path.exists(wrong)


async def test_errors_are_one_line(wakeful, home):
    home.settings("concurency = 3")
    assert "wakeful.toml:5: unknown key 'concurency'" in await wakeful.error("runs")
    served = subprocess.run([*WAKEFUL, "serve", "--home", home.path], capture_output=True, text=True)
    [line] = served.stderr.splitlines()
    assert served.returncode == 2 and "wakeful.toml:5" in line
    home.database_url = None
    home.settings()
    home.write("state/wakeful.db", "not a database" * 100)
    assert "cannot open" in await wakeful.error("runs", code=1)


def test_a_closed_pipe_is_no_complaint(wakeful, home):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed:
        done = subprocess.run([*WAKEFUL, "runs", "--home", home.path], stdout=closed, stderr=subprocess.PIPE)
    assert done.stderr == b""


async def test_the_shell_completes_agents_and_runs(wakeful, home):
    home.agent("another")
    await wakeful("pause", "a")
    run_id = await home.send()

    def completions(line):
        words = f"wakeful --home {home.path} {line}"
        shell = {"_WAKEFUL_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": "4"}
        return subprocess.run(WAKEFUL, env=os.environ | shell, capture_output=True, text=True).stdout.split()

    assert completions("why an") == ["another"]
    assert completions(f"show {run_id[:2]}") == [run_id]
