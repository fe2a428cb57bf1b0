import json

import pytest
import structlog
from typer.testing import CliRunner

from wakeful.scheduler.cli.app import app


@pytest.fixture
def wakeful(tmp_path, database_url):
    (tmp_path / "agents").mkdir()
    for name in "ab":
        (tmp_path / f"agents/{name}.md").write_text("Do the job.")
    database = f'database = "{database_url}"' if database_url else ""
    (tmp_path / "wakeful.toml").write_text(f'model = "ollama:any"\n{database}')

    def run(*arguments, code=0):
        result = CliRunner().invoke(app, [*map(str, arguments), "--home", str(tmp_path), "--json"])
        assert result.exit_code == code, result.output or result.exception
        return result.output if code else json.loads(result.stdout)

    yield run
    structlog.reset_defaults()


def picked(reports, *keys):
    return [tuple(report[key] for key in keys) for report in reports]


def test_notes_are_added_searched_edited_and_removed(wakeful, monkeypatch):
    wakeful("notes", "a", "--add", "Tea", "green leaves")
    wakeful("notes", "a", "--add", "Milk", "oat", "--thread", "7")
    assert picked(wakeful("notes", "a"), "title", "thread") == [("Milk", "7"), ("Tea", "main")]
    assert picked(wakeful("notes", "a", "--search", '"OATS'), "title") == [("Milk",)]
    monkeypatch.setenv("VISUAL", "echo black >")
    assert wakeful("notes", "a", "--edit", "tea")["text"] == "black"
    wakeful("notes", "a", "--remove", "tea")
    assert picked(wakeful("notes", "a", "--history", "Tea"), "text") == [(None,), ("black",), ("green leaves",)]
    assert "has no note 'Tea'" in wakeful("notes", "a", "--remove", "Tea", code=2)


def test_notes_and_state_survive_export_and_import(wakeful, tmp_path):
    for title, text in (("../a: b", "---\nx: 1\n---\n# Head"), ("A b", ""), ("007", "猫"), ("null", "x")):
        wakeful("notes", "a", "--set", title, text, "--thread", "08")
    for key, value in (("n", "5"), ("text", '"5"'), ("word", "hello"), ("list", '[false, {"a": null}]')):
        wakeful("state", "a", "--set", key, value)
    for command, keys in (("notes", ("title", "text", "thread")), ("state", ("key", "value", "thread"))):
        assert wakeful(command, "a", "--export", tmp_path / f"out-{command}") == {"exported": 4}
        wakeful(command, "b", "--import", tmp_path / f"out-{command}")
        assert sorted(picked(wakeful(command, "b"), *keys)) == sorted(picked(wakeful(command, "a"), *keys))
    values = dict(picked(wakeful("state", "b"), "key", "value"))
    assert values == {"n": 5, "text": "5", "word": "hello", "list": [False, {"a": None}]}
    assert "is not empty" in wakeful("notes", "a", "--export", tmp_path / "out-notes", code=2)


def test_plain_files_are_imported_all_or_none(wakeful, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "one.MD").write_bytes(b"\xef\xbb\xbf# Tea\r\n\r\ngreen\r\nleaves\r\n")
    (folder / "tea.md").write_text("black")
    assert "both have the title" in wakeful("notes", "a", "--import", folder, code=2)
    assert wakeful("notes", "a") == []
    (folder / "tea.md").rename(folder / "Pot.md")
    wakeful("notes", "a", "--import", folder)
    assert sorted(picked(wakeful("notes", "a"), "title", "text")) == [("Pot", "black"), ("Tea", "green\nleaves")]


def test_bad_state_is_refused_and_the_old_value_stays(wakeful):
    wakeful("state", "a", "--set", "k", "1")
    assert "not valid JSON" in wakeful("state", "a", "--set", "k", "{a: 1}", code=2)
    assert "at most 8,000" in wakeful("state", "a", "--set", "k", "x" * 9000, code=1)
    wakeful("state", "a", "--remove", "k")
    assert picked(wakeful("state", "a", "--history", "k"), "value") == [(None,), (1,)]
