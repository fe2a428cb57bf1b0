import json
import stat

import pytest
from typer.testing import CliRunner

from wakeful.scheduler.cli.app import app
from wakeful.scheduler.home.scaffold import example_names


def wakeful(home, *words):
    return CliRunner().invoke(app, [*words, "--home", str(home)], catch_exceptions=False)


def test_a_new_home_says_how_to_choose_a_model(tmp_path):
    made = wakeful(tmp_path / "new", "init")
    assert made.exit_code == 0
    assert "no model is chosen" in made.stdout
    assert stat.S_IMODE((tmp_path / "new/.env").stat().st_mode) == 0o600
    assert wakeful(tmp_path / "new", "check").exit_code == 2


def test_init_overwrites_nothing(tmp_path):
    wakeful(tmp_path, "init", "--model", "ollama:qwen3")
    (tmp_path / "agents/hello.md").write_text("Mine.")
    (tmp_path / ".gitignore").unlink()
    report = json.loads(wakeful(tmp_path, "init", "--model", "ollama:other", "--json").stdout)
    assert (report["created"], report["problems"]) == ([".gitignore"], [])
    assert (tmp_path / "agents/hello.md").read_text() == "Mine."
    assert "ollama:qwen3" in (tmp_path / "wakeful.toml").read_text()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sandbox] * (name == "upgrade")) for name in example_names()]
)
def test_each_example_is_offered_and_passes_check(tmp_path, name):
    assert name in wakeful(tmp_path, "init", "--help").stdout
    assert wakeful(tmp_path, "init", "--example", name, "--model", "ollama:qwen3").exit_code == 0
    report = json.loads(wakeful(tmp_path, "check", "--json").stdout)
    assert report["problems"] == []
    assert report["agents"]


def test_an_unknown_example_writes_nothing(tmp_path):
    refused = wakeful(tmp_path, "init", "--example", "invoice")
    assert (refused.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "did you mean 'invoices'?" in refused.stderr


def test_check_names_file_line_and_cause(folder):
    folder.agent("tols: x")
    checked = wakeful(folder.path, "check")
    assert checked.exit_code == 2
    assert checked.stderr.startswith("agents/a.md:2: unknown key 'tols'; did you mean 'tools'?\n")
    folder.write("wakeful.toml", "\nlisten =")
    checked = wakeful(folder.path, "check", "--json")
    [problem] = json.loads(checked.stdout)["problems"]
    assert (checked.exit_code, problem["file"], problem["line"]) == (2, "wakeful.toml", 2)
    assert not (folder.path / "state").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("./gone.sh x", "./gone.sh does not exist"),
        ("python3 scripts/gone.py|head", "scripts/gone.py does not exist"),
        ("./plain.sh", "./plain.sh is not executable; run: chmod +x"),
        ("./windows.sh", "./windows.sh has Windows line ends"),
        ("good.sh", "the shell does not look for programs in the home; write ./good.sh"),
        ("./good.sh new.txt", None),
        ("sh plain.sh", None),
        ("python3 -m json.tool", None),
        ("cd agents && ../good.sh", None),
        ("$HOME/bin/feed", None),
        ("OUT=a/b ./good.sh", None),
    ],
)
def test_check_names_scripts_that_cannot_start(folder, command, cause):
    folder.write("plain.sh", "#!/bin/sh\n")
    folder.write("good.sh", "#!/bin/sh\n").chmod(0o755)
    folder.write("windows.sh", "#!/bin/sh\r\n").chmod(0o755)
    folder.agent(f"triggers:\n  - every: 1h\n    when: {command}\nthen: {command}")
    problems = json.loads(wakeful(folder.path, "check", "--json").stdout)["problems"]
    assert [problem["line"] for problem in problems] == ([4, 5] if cause else [])
    assert all(problem["cause"].startswith(cause) for problem in problems)
    assert not folder.load().broken
